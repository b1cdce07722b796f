import dataclasses
import inspect
import logging

import numpy as np
import pytest

from dali_adapters.core import Loader
from dali_adapters.core._arrays.numpy import NumPyAdapter
from dali_adapters.core._dali import availability
from dali_adapters.core._loader.device import choose_gpu
from dali_adapters.core._read.cpus import usable_cpus


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 0}, "batch_size must be at least 1, not 0"),
        ({"batch_size": 2.0}, "batch_size must be an int, not 2.0"),
        ({"seed": None}, "seed must be an int"),
        ({"shuffle": "yes"}, "buffer size"),
        ({"shuffle": -1}, "buffer size"),
        ({"shuffle": True, "sampler": [0]}, "pass only one"),
        ({"sampler": 3}, "iterable of indices"),
        ({"last_batch": "fill"}, '"partial", "drop" or "pad", not \'fill\''),
        ({"pad": ["boxes"]}, "pad must be a dict"),
        ({"pad": {"boxes": -1}}, r'pad\["boxes"\] must be at least 0'),
        ({"shard": (2, 2)}, "0 <= rank < world"),
        ({"shard": 1}, r"\(rank, world\)"),
        ({"device": "gpu"}, '"cuda" or "cuda:N", not \'gpu\''),
        ({"device": "cuda"}, 'needs a GPU.*device="auto"'),
        ({"workers": -1}, "workers must be at least 0"),
        ({"workers": 0, "processes": True}, "needs workers"),
        ({"processes": 4}, "processes must be True or False"),
        ({"prefetch": -1}, "prefetch must be at least 0"),
        ({"max_errors": None}, "max_errors must be an int"),
        ({"read": "load"}, "read must be a function"),
        ({"framework": "pytorch"}, "unknown framework 'pytorch'; choose one of.*torch"),
        ({"source": iter([1]), "shuffle": True}, "size of a buffer"),
        ({"source": iter([1]), "sampler": [0]}, "this is a stream"),
    ],
)
def test_a_wrong_argument_is_named_with_what_is_allowed(options, message):
    with pytest.raises((TypeError, ValueError, RuntimeError), match=message):
        list(Loader(**{"source": range(4), "batch_size": 2, **options}))


def test_numpy_integers_count_as_integers():
    loader = Loader(range(4), batch_size=np.int64(2), seed=np.uint8(3), shuffle=np.int32(2))
    assert {type(value) for value in loader.state_dict().values()} == {int, type(None)}


def test_settings_are_changed_by_making_a_new_loader():
    loader = Loader(range(4), batch_size=2)
    with pytest.raises(dataclasses.FrozenInstanceError):
        loader.batch_size = 4
    assert len(dataclasses.replace(loader, batch_size=4)) == 1


def test_falling_back_to_the_cpu_is_logged_once(caplog):
    loader = Loader(range(4), batch_size=2)
    with caplog.at_level(logging.INFO, "dali_adapters"):
        list(loader), list(loader)
        list(Loader(range(4), batch_size=2, device="cpu"))
    assert ["runs on the CPU" in message for message in caplog.messages] == [True]


class OnSecondGpu(NumPyAdapter):
    def current_gpu(self):
        return 1


@pytest.mark.parametrize(
    ("device", "dali_gpus", "with_dali", "expected"),
    [
        ("auto", 4, True, 1),
        ("auto", 0, True, None),
        ("auto", 0, False, 1),
        ("cpu", 4, True, None),
        ("cuda", 4, True, 1),
        ("cuda:3", 4, True, 3),
    ],
)
def test_the_gpu_is_one_that_both_the_framework_and_dali_can_use(
    monkeypatch, device, dali_gpus, with_dali, expected
):
    monkeypatch.setattr(availability, "gpu_count", lambda: dali_gpus)
    assert choose_gpu(device, OnSecondGpu(), with_dali=with_dali) == expected


def test_a_gpu_that_dali_does_not_find_is_an_error(monkeypatch):
    monkeypatch.setattr(availability, "gpu_count", lambda: 2)
    with pytest.raises(RuntimeError, match="DALI does not find it"):
        choose_gpu("cuda:2", OnSecondGpu(), with_dali=True)


@pytest.mark.parametrize(
    ("allowed", "ranks", "files", "expected"),
    [
        (64, None, {}, 64),
        (6, None, {}, 6),
        (64, "8", {}, 8),
        (8, "8", {}, 8),
        (32, "8", {}, 4),
        (64, None, {"cpu.max": "max 100000"}, 64),
        (64, None, {"cpu.max": "250000 100000"}, 3),
        (64, "4", {"job/cpu.max": "1600000 100000", "job/step/cpu.max": "max 100000"}, 4),
        (64, "8", {"cpu.max": "100000 100000"}, 1),
        (64, None, {"cpu/cpu.cfs_quota_us": "400000", "cpu/cpu.cfs_period_us": "100000"}, 4),
        (64, None, {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
    ],
)
def test_default_workers_follow_affinity_quota_and_ranks(
    tmp_path, monkeypatch, allowed, ranks, files, expected
):
    monkeypatch.setattr("os.cpu_count", lambda: 64)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: set(range(allowed)), raising=False)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", ranks or "1")
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in {"proc/self/cgroup": "0::/job/step", **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert usable_cpus(tmp_path) == expected


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("num_workers", "workers="),
        ("drop_last", 'last_batch="drop"'),
        ("collate_fn", "collate="),
        ("batch_sampler", "batches="),
        ("pin_memory", "leave it out"),
        ("num_shards", "shard="),
    ],
)
def test_another_loaders_argument_is_answered_with_our_spelling(theirs, ours):
    with pytest.raises(TypeError, match=f"no argument {theirs}; .*{ours}"):
        Loader(range(4), batch_size=2, **{theirs: None})


def test_a_subclass_keeps_the_signature_and_may_take_those_names():
    class Plain(Loader): ...

    class Ported(Loader):
        def __init__(self, source, num_workers):
            super().__init__(source, batch_size=2, workers=num_workers)

    assert "batch_size" in inspect.signature(Plain).parameters
    assert Ported(range(4), num_workers=3).workers == 3


def test_a_batch_size_by_position_is_answered_with_its_name():
    with pytest.raises(TypeError, match="only its source by position.*batch_size="):
        Loader(range(4), 2)
