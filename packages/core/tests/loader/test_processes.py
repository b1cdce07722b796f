import functools
import gc
import os
import pickle
import random
import signal
import socket
import threading
from contextlib import closing
from typing import NamedTuple

import numpy as np
import pytest
from PIL import Image, ImageFile

from dali_adapters.core import Loader, SampleError, limits
from dali_adapters.core._read.channel import Channel
from dali_adapters.core._read.shared import nameless_file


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


def test_workers_follow_the_programs_limits_and_pillows_switches(monkeypatch):
    def read(_):
        from dali_adapters.core import limits

        return [limits.max_pixels, Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES]

    with Loader([0], read=read, batch_size=1, processes=True) as loader:
        for value in 1, 0:
            monkeypatch.setattr(limits, "max_pixels", value)
            monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", value)
            monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", value)
            assert [batch.tolist() for batch in loader] == [[[value] * 3]]


def test_a_scripts_wrapper_may_forward_its_attributes_and_cache_its_results():
    @functools.cache
    def factorial(number):
        return number * factorial(number - 1) if number else 1

    class Wrapper:
        def __init__(self, inner):
            self.inner = inner

        def __getattr__(self, name):
            return getattr(self.inner, name)

        def __len__(self):
            return len(self.inner)

        @functools.cached_property
        def last(self):
            return self.stop - 1

        @functools.lru_cache(2)  # noqa: B019
        def __getitem__(self, index):
            return [factorial(self.inner[index]), self.last]

    with Loader(Wrapper(range(3, 5)), batch_size=2, processes=True, workers=1) as loader:
        assert [batch.tolist() for batch in loader] == [[[6, 4], [24, 4]]]


def test_a_worker_collects_garbage_once_it_has_started():
    with Loader([0], read=lambda _: gc.isenabled(), batch_size=1, processes=True) as loader:
        assert [batch.tolist() for batch in loader] == [[True]]


def test_large_arrays_cross_in_shared_memory_which_is_used_again_once_they_are_dropped():
    ours, theirs = socket.socketpair()
    there, back = nameless_file(), nameless_file()
    sender = Channel(ours.detach(), os.dup(there), os.dup(back))
    receiver = Channel(os.dup(theirs.fileno()), back, there)
    with theirs, closing(sender), closing(receiver):
        for number in range(20):
            sender.send({"x": np.full(2**17, number)})
            assert len(theirs.recv(10_000, socket.MSG_PEEK)) < 1000
            assert (receiver.receive()["x"] == number).all()
            receiver.send(None), sender.receive()
        assert os.fstat(there).st_size == 2**20


def test_what_is_kept_of_a_workers_samples_outlasts_later_batches_and_the_loader():
    def read(index):
        array = np.full(5000 * (1 + index % 7), index)
        array.flags.writeable = index % 2 == 0
        return array

    kept = []
    options = {"batch_size": 3, "processes": True, "workers": 2}
    with Loader(
        range(60), read=read, collate=lambda s: kept.append(s[0][::2]), **options
    ) as loader:
        list(loader)
    assert [set(view.tolist()) for view in kept] == [{index} for index in range(0, 60, 3)]


def test_a_peek_leaves_a_lazy_file_unopened_so_that_the_source_still_pickles():
    class Lazy:
        file = None

        def __len__(self):
            return 4

        def __getitem__(self, index):
            self.file = self.file or os.scandir()
            return index

    with Loader(Lazy(), batch_size=2, processes=True, workers=1) as loader:
        assert [batch.tolist() for batch in (*loader.peek(), *loader)] == [[0, 1], [0, 1], [2, 3]]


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
