"""Move arrays from any framework to any other."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .adapter import Adapter
from .buffers import Buffers
from .capsules import Capsule, is_capsule
from .classify import array_info
from .host import is_array_type, to_numpy
from .numpy import is_numeric
from .registry import adapter_for, get_adapter
from .structure import describe, map_fields


def convert(tree: Any, framework: str, *, copy: bool = True) -> Any:
    """`tree` with every array in it as an array of `framework`. Other leaves stay as they are.

    `tree` is an array, or nested dicts, lists, tuples, NamedTuples and dataclasses. The results
    own their memory, and one from a GPU is copied through the host, to the same GPU if `framework`
    can use it. With ``copy=False`` they share memory, so a write shows on both sides, even where
    one side is immutable; an array that cannot be shared raises `ValueError`.
    """
    target = get_adapter(framework)
    return target.finish(map_fields(partial(_field, target, copy), tree, lists=True))


def _field(target: Adapter, copy: bool, name: str, value: Any) -> Any:
    try:
        return _leaf(target, copy, value)
    except (TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"{describe(name)} cannot be given to {target.name}: {error}") from error


def _leaf(target: Adapter, copy: bool, value: Any) -> Any:
    kind: type = type(value)
    info = array_info(value)
    if info is None and not is_array_type(kind):
        return value
    if info and info.is_batch:
        if value.is_dense_tensor():
            return _leaf(target, copy, value.as_tensor())
        return [_leaf(target, copy, value[row]) for row in range(len(value))]
    if isinstance(value, target.array_types) and not copy:
        return value
    value = Capsule(value) if is_capsule(value) else value
    if info and info.device == "gpu":
        return _from_gpu(target, copy, value, info.device_id)
    host = to_numpy(value)
    if not is_numeric(host.dtype):
        return value.copy() if copy and isinstance(value, np.ndarray) else value
    return target.from_numpy(_copied(host)) if copy else _shared(target, value, host)


def _copied(host: NDArray[Any]) -> NDArray[Any]:
    array = Buffers().empty(host.shape, host.dtype.newbyteorder("="))
    array[...] = host
    return array


def _shared(target: Adapter, value: Any, host: NDArray[Any]) -> Any:
    if not host.size:
        return target.from_numpy(_copied(host))
    kind: type = type(value)
    # Two readings of one array are at one address only if they are views.
    if adapter_for(kind) and to_numpy(value).ctypes.data != host.ctypes.data:
        raise _unshareable("its framework gives only a copy of it")
    if target.name == "numpy":
        return host
    if not (host.flags.c_contiguous and host.dtype.isnative):
        raise _unshareable("it is strided or byte-swapped")
    if isinstance(value, np.ndarray) and not host.flags.writeable:
        raise _unshareable("it is read-only")
    result = target.from_numpy(np.asarray(_Writable(host)).view(host.dtype))
    if target.gpu_of(result) is not None:
        raise _unshareable("it would move to a GPU")
    view = target.to_numpy(result)
    if view.dtype != host.dtype:
        raise _unshareable(f"it would turn from {host.dtype} into {view.dtype}")
    if view.ctypes.data != host.ctypes.data:
        raise _unshareable("the framework copies it, as some do unless it is aligned to 64 bytes")
    return result


def _from_gpu(target: Adapter, copy: bool, value: Any, gpu: int | None) -> Any:
    kind: type = type(value)
    source = adapter_for(kind)
    if not source and not hasattr(value, "__dlpack__"):
        raise TypeError(f"a {kind.__name__} has no __dlpack__; pass cupy.asarray() of it")
    usable = target.current_gpu() is not None
    if copy:
        if source or hasattr(value, "as_cpu"):  # The latter is a DALI tensor.
            host = source.to_numpy(value) if source else np.asarray(value.as_cpu())
        else:
            host = target.to_numpy(target.from_dlpack(value))
        return target.from_numpy(_copied(host), gpu if usable else None)
    if not usable:
        raise _unshareable("it is on a GPU, which the framework cannot use")
    export = source.to_dlpack(value) if source else value
    result = target.from_dlpack(export)
    again = source.to_dlpack(value) if source else value
    if len({_gpu_address(array) for array in (export, again, result)} - {None}) > 1:
        raise _unshareable("it is strided, or its type would change")
    return result


def _gpu_address(array: Any) -> int | None:
    try:
        return int(array.__cuda_array_interface__["data"][0])
    except (AttributeError, KeyError, TypeError):  # Not every framework and type has one.
        return None


def _unshareable(reason: str) -> ValueError:
    return ValueError(f"its memory cannot be shared, as {reason}; pass copy=True")


class _Writable:
    """The memory of an immutable framework's array, which NumPy would only read."""

    def __init__(self, array: NDArray[Any]) -> None:
        self._array = array
        self.__array_interface__ = {
            "version": 3,
            "shape": array.shape,
            "typestr": f"|V{array.itemsize}",
            "data": (array.ctypes.data, False),
        }
