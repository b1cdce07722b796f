import gc
import os
import pickle
import random
import signal
import socket
import tempfile
import threading
from typing import NamedTuple

import numpy as np
import pytest

from dali_adapters.core import Loader, SampleError
from dali_adapters.core._read.channel import Channel


def test_closures_and_local_classes_work_and_the_order_is_that_of_threads():
    class Sample(NamedTuple):
        large: np.ndarray
        pid: int

        def total(self):
            return offset

    offset, method = 100, Sample.total
    options = {
        "read": lambda i: Sample(np.full((200, 100), i + offset), os.getpid()),
        "batch_size": 4,
        "shuffle": True,
        "workers": 2,
    }
    with Loader(range(22), processes=True, **options) as loader:
        threads = Loader(range(22), **options)
        for offset in (100, 200):  # noqa: B007 - the closure reads it
            for batch, expected in zip(loader, threads, strict=True):
                assert type(batch) is Sample
                assert np.array_equal(batch.large, expected.large)
                assert os.getpid() not in batch.pid
    assert Sample.total is method


def test_a_worker_collects_garbage_once_it_has_started():
    with Loader([0], read=lambda _: gc.isenabled(), batch_size=1, processes=True) as loader:
        assert [batch.tolist() for batch in loader] == [[True]]


def test_large_arrays_cross_in_shared_memory_and_not_in_the_socket():
    ours, theirs = socket.socketpair()
    with ours, theirs, tempfile.TemporaryFile() as memory:
        sender, receiver = (
            Channel(os.dup(end.fileno()), os.dup(memory.fileno())) for end in (ours, theirs)
        )
        array = np.arange(1_000_000)
        sender.send({"x": array})
        assert len(theirs.recv(10_000, socket.MSG_PEEK)) < 1000
        assert np.array_equal(receiver.receive()["x"], array)
        sender.close(), receiver.close()


def test_global_generators_never_repeat_and_do_not_depend_on_the_workers():
    def draws(shard, workers, epochs):
        def read(_):
            return [random.random(), np.random.random()]

        with Loader(
            range(12), read=read, batch_size=3, processes=True, shard=shard, workers=workers
        ) as loader:
            return np.concatenate([batch for _ in range(epochs) for batch in loader])

    ranks = [draws((rank, 2), workers=2, epochs=2) for rank in range(2)]
    assert len(np.unique(ranks)) == 12 * 2 * 2
    assert np.array_equal(draws((0, 1), workers=1, epochs=1)[3:6], ranks[1][:3])


@pytest.mark.parametrize(
    ("end", "message"),
    [
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "was killed by SIGKILL"),
        (lambda: os._exit(3), "exited with 3"),
    ],
)
def test_a_dead_worker_is_an_error_that_max_errors_does_not_hide(end, message):
    options = {"batch_size": 2, "processes": True, "workers": 1, "max_errors": 9}
    batches = iter(Loader(range(8), read=lambda i: end() if i == 2 else i, **options))
    assert next(batches).tolist() == [0, 1]
    with pytest.raises(RuntimeError, match=rf"worker process \d+ {message}"):
        next(batches)


def test_what_does_not_pickle_is_a_clear_error():
    lock = threading.Lock()
    options = {"batch_size": 2, "processes": True, "workers": 1}
    with pytest.raises(TypeError, match="the source and `read` must pickle"):
        list(Loader(range(2), read=lambda i: lock.locked(), **options))
    with pytest.raises((TypeError, pickle.PicklingError), match="lock"):
        list(Loader(range(2), read=lambda i: threading.Lock(), **options))


def test_an_error_that_does_not_unpickle_still_arrives():
    class Awkward(Exception):
        def __init__(self, first, second):
            super().__init__(f"{first} and {second}")

    def read(item):
        raise Awkward("this", "that")

    with pytest.raises(SampleError, match="Awkward: this and that"):
        list(Loader(range(2), read=read, batch_size=2, processes=True, workers=1))
