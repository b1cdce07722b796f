"""`convert`, as far as it can be shown without a framework."""

from dataclasses import dataclass

import numpy as np
import pytest
from nvidia.dali.tensors import TensorCPU, TensorListCPU

from dali_adapters.core import Padded, convert
from dali_adapters.core._arrays import registry
from dali_adapters.core.adapter import Adapter

X = np.arange(6, dtype=np.float32).reshape(2, 3)


@dataclass
class Batch:
    boxes: list
    words: Padded
    rest: dict


def test_every_array_is_copied_and_everything_else_is_kept():
    rest = {"names": ["a", "b"], "count": 2, "nothing": None, "text": np.array(["x"])}
    given = Batch([X[0], X], Padded(X.T, X.astype(">i4")), rest)
    found = convert(given, "numpy")
    assert (type(found), type(found.words), found.rest) == (Batch, Padded, rest)
    for new, old in zip([*found.boxes, *found.words], [*given.boxes, *given.words], strict=True):
        assert new.tolist() == old.tolist()
        assert not np.shares_memory(new, old)


@pytest.mark.parametrize("wrap", [TensorCPU, TensorListCPU, np.ndarray.__dlpack__])
@pytest.mark.parametrize("copy", [True, False])
def test_dali_tensors_and_capsules_are_arrays_too(wrap, copy):
    found = convert(wrap(X), "numpy", copy=copy)
    np.testing.assert_array_equal(found, X, strict=True)
    assert np.shares_memory(found, X) != copy


def test_a_tensor_list_of_different_shapes_becomes_a_list():
    found = convert(TensorListCPU([TensorCPU(X[:1]), TensorCPU(X)]), "numpy")
    assert [row.tolist() for row in found] == [X[:1].tolist(), X.tolist()]


def test_an_error_names_the_field():
    with pytest.raises(ValueError, match=r'field "a\.1".*mask'):
        convert({"a": [X, np.ma.masked_greater(X, 2)]}, "numpy")
    with pytest.raises(ValueError, match="unknown framework 'pytorch'"):
        convert(X, "pytorch")


class OnGpu:
    """Stands in for GPU memory."""

    def __init__(self, values, gpu):
        self.values, self.gpu = values, gpu
        self.__cuda_array_interface__ = values.__array_interface__


def framework_with_a_gpu(name):
    class Array(OnGpu):
        pass

    class GpuAdapter(Adapter):
        array_types = (Array,)

        def from_numpy(self, array, gpu=None):
            return Array(array, gpu)

        def to_numpy(self, value):
            return value.values.copy()

        def from_dlpack(self, tensor):
            return Array(tensor.values, tensor.gpu)

        def to_dlpack(self, value):
            return Array(np.ascontiguousarray(value.values), value.gpu)

        def gpu_of(self, value):
            return value.gpu

        def current_gpu(self):
            return 0

    GpuAdapter.name = name
    return GpuAdapter()


@pytest.fixture
def on_gpu(monkeypatch):
    for name in ("first", "second"):
        monkeypatch.setitem(registry._loaded, name, framework_with_a_gpu(name))
    return lambda values: registry._loaded["first"].from_numpy(values, 3)


@pytest.mark.parametrize("copy", [True, False])
def test_a_gpu_array_stays_on_its_gpu(on_gpu, copy):
    found = convert(on_gpu(X), "second", copy=copy)
    assert isinstance(found, registry._loaded["second"].array_types)
    assert (found.gpu, found.values.tolist()) == (3, X.tolist())
    assert np.shares_memory(found.values, X) != copy


def test_a_gpu_array_that_must_be_copied_is_not_passed_off_as_shared(on_gpu):
    assert convert(on_gpu(X), "numpy").tolist() == X.tolist()
    with pytest.raises(ValueError, match=r"on a GPU.*copy=True"):
        convert(on_gpu(X), "numpy", copy=False)
    with pytest.raises(ValueError, match=r"strided.*copy=True"):
        convert(on_gpu(X.T), "second", copy=False)
