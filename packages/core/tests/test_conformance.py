"""The core's adapters pass the conformance suite, and broken ones do not."""

import itertools

import numpy as np
import pytest

from dali_adapters.core._arrays import registry
from dali_adapters.core.adapter import Adapter, get_adapter
from dali_adapters.core.testing import AdapterSuite


class TestNumPy(AdapterSuite):
    framework = "numpy"


@pytest.mark.gpu
class TestCuPy(AdapterSuite):
    framework = "cupy"
    device = "cuda"

    @pytest.fixture(autouse=True)
    def _needs_a_gpu(self):
        if get_adapter("cupy").current_gpu() is None:
            pytest.skip("needs a GPU")

    def as_numpy(self, array):
        return array.get()

    def address(self, array):
        return array.data.ptr


class Box:
    """The array of a toy framework."""

    def __init__(self, values):
        self.values = values

    def __array__(self, dtype=None, copy=None):
        return self.values

    def __iadd__(self, number):
        self.values += number
        return self


class Sound(Adapter):
    name = "box"
    array_types = (Box,)

    def from_numpy(self, array, gpu=None):
        return Box(array)

    def to_numpy(self, value):
        return value.values


class Wraps(Sound):
    def from_numpy(self, array, gpu=None):
        return Box(array.astype(np.int32) if array.dtype == np.int64 else array)


class Rounds(Sound):
    def from_numpy(self, array, gpu=None):
        return Box(array.astype(np.float64) if array.dtype == np.uint64 else array)


class Widens(Sound):
    def from_numpy(self, array, gpu=None):
        return Box(array.astype(np.int32) if array.dtype == np.int16 else array)


class RefusesVaguely(Sound):
    def from_numpy(self, array, gpu=None):
        if array.dtype.kind == "c":
            raise TypeError("unsupported")
        return Box(array)


class Copies(Sound):
    def from_numpy(self, array, gpu=None):
        return Box(array.copy())


class Recycles(Sound):
    """Writes each batch over the last one of its shape."""

    def __init__(self):
        self.staging = {}

    def from_numpy(self, array, gpu=None):
        staged = self.staging.setdefault((array.shape, array.dtype), array)
        staged[...] = array
        return Box(staged)


class MirrorsBothWays(Sound):
    def from_numpy(self, array, gpu=None):
        return Box(array[::-1])

    def to_numpy(self, value):
        return value.values[::-1]


class StaysNumPy(Sound):
    def from_numpy(self, array, gpu=None):
        return array


class DropsEmptyAxes(Sound):
    def from_numpy(self, array, gpu=None):
        return Box(array if array.size else array.ravel())


class ClaimsTwoRanks(Sound):
    def shard(self):
        return 0, 2


@pytest.fixture
def failures(monkeypatch):
    """Runs the tests whose names hold `about` on an adapter, and names those that fail."""

    def run(adapter, about="", **declared):
        monkeypatch.setitem(registry._loaded, "box", adapter())
        registry.adapter_for.cache_clear()
        suite = type("Suite", (AdapterSuite,), {"framework": "box", **declared})()
        names = [name for name in dir(suite) if name.startswith("test_") and about in name]
        assert names
        failed = []
        for name in names:
            test = getattr(suite, name)
            cases = [mark.args[1] for mark in getattr(test, "pytestmark", [])]
            for case in itertools.product(*cases):
                with monkeypatch.context() as patch:
                    try:
                        test(*case, *[patch] * ("without_a_copy" in name))
                    except (AssertionError, pytest.fail.Exception):
                        failed.append(case[0] if case else name)
        return failed

    yield run
    registry.adapter_for.cache_clear()


def test_a_sound_adapter_passes(failures):
    assert failures(Sound) == []


@pytest.mark.parametrize(
    ("adapter", "declared", "dtypes"),
    [
        (Wraps, {}, ["int64"]),
        (Wraps, {"widens": {"int64": "int32"}}, ["int64"]),
        (Rounds, {"widens": {"uint64": "float64"}}, ["uint64"]),
        (Widens, {}, ["int16"]),
        (Widens, {"widens": {"int16": "int32"}}, []),
        (Sound, {"refuses": {"bool"}}, ["bool"]),
        (RefusesVaguely, {"refuses": {"complex64", "complex128"}}, ["complex64", "complex128"]),
    ],
)
def test_a_declaration_excuses_no_changed_value(failures, adapter, declared, dtypes):
    assert failures(adapter, "a_type_is_kept", **declared) == dtypes


def test_narrowing_without_a_check_fails(failures):
    assert failures(Wraps, "narrowed", narrows={"int64": "int32"})


@pytest.mark.parametrize(
    ("adapter", "about"),
    [
        (Copies, "without_a_copy"),
        (Recycles, "never_overwritten"),
        (Recycles, "an_edit"),
        (MirrorsBothWays, "what_goes_in"),
        (StaysNumPy, "python_numbers"),
        (DropsEmptyAxes, "different_shapes"),
        (ClaimsTwoRanks, "every_epoch"),
        (ClaimsTwoRanks, "a_state"),
    ],
)
def test_a_broken_adapter_fails(failures, adapter, about):
    assert failures(adapter, about)
