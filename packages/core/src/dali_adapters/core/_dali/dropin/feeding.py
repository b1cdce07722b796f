"""Turn any framework's batch into DALI tensors, and choose the stream that reads them."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from nvidia.dali import types
from nvidia.dali.tensors import TensorCPU, TensorGPU, TensorListCPU, TensorListGPU

from ..._arrays.capsules import Capsule, is_capsule
from ..._arrays.classify import array_info, classify
from ..._arrays.leaves import as_array
from ..._arrays.registry import adapter_for
from ..._arrays.streams import infer_stream
from .. import internals
from ..graph.inputs import dali_has
from ..graph.outputs import packed

TENSOR_LISTS = (TensorListCPU, TensorListGPU)
_LEGACY_STREAM = 1  # How DLPack spells the default stream.


class Feed(NamedTuple):
    """A batch that DALI can take."""

    batch: Any
    """A TensorList, or a list of DALI tensors. It keeps the arrays that it wraps alive."""

    stream: int | None
    """The stream to copy on. With None the data is complete, and the copy must block."""


def prepare(
    data: Any, layout: str | None = None, cuda_stream: Any = None, gpu: int | None = None
) -> Feed:
    """Wrap a whole batch or a list of samples. `gpu` is assumed for arrays that name no device."""
    by_sample = isinstance(data, (list, tuple))
    if by_sample and are_plain(data):
        samples = [TensorCPU(np.asarray(array, order="C")) for array in data]
        _check_alike(samples[:1], layout)
        return Feed(_labelled(samples, layout), None)
    arrays = [_readable(item) for item in (data if by_sample else [data])]
    info = classify(arrays if by_sample else arrays[0])
    if info.device == "cpu":
        wrapped, stream = [_wrap_host(array, by_sample) for array in arrays], None
    else:
        gpu = gpu if info.device_id is None else info.device_id
        wrapped, stream = _wrap_on_gpu(arrays, by_sample, cuda_stream, gpu)
    _check_alike(wrapped, layout)
    wrapped = _labelled(wrapped, layout)
    return Feed(wrapped if by_sample else wrapped[0], stream)


def are_plain(samples: Any) -> bool:
    """Whether all samples are NumPy arrays of one rank and one of DALI's types: the hot path."""
    if set(map(type, samples)) != {np.ndarray}:
        return False
    return len({(array.dtype, array.ndim) for array in samples}) == 1 and dali_has(samples[0].dtype)


def settled(feed: Feed) -> Any:
    """The batch as a TensorList that can be read at once, on any stream. It may share memory."""
    batch, stream = feed
    if stream is not None:
        first = batch[0] if isinstance(batch, list) else batch
        internals.cuda.wait_for_stream(stream, first.device_id())
    return packed(batch) if isinstance(batch, list) else batch


def owned(feed: Feed) -> Any:
    """A copy of the batch, as a TensorList that can be read at once."""
    batch = settled(feed)
    return batch if isinstance(feed.batch, list) else packed(batch)


def contiguous(batch: Any) -> Any:
    """A TensorList on which `as_tensor` works whenever its samples have one shape."""
    scattered = not batch.is_dense_tensor() and len(set(batch.shape())) == 1
    return packed(batch) if scattered else batch


def host_array(value: Any) -> NDArray[Any]:
    """A CPU array, number or `bytes` as a dense NumPy array of a type that DALI has."""
    if isinstance(value, (bytes, bytearray)):
        return np.frombuffer(value, np.uint8)
    if is_capsule(value):
        value = Capsule(value)
    elif isinstance(value, TensorCPU) or (array_info(value) is None and _has_array(value)):
        value = np.asarray(value)
    array = as_array(value)
    if array is None:
        raise TypeError(f"a {type(value).__name__} does not hold numbers; pass a numeric array")
    if not dali_has(array.dtype):
        raise _no_such_type(array.dtype)
    return np.asarray(array, order="C")


def _labelled(parts: list[Any], layout: str | None) -> list[Any]:
    if layout is not None:
        for part in parts:
            part.set_layout(layout)
    return parts


def _has_array(value: Any) -> bool:
    return hasattr(value, "__array__") or hasattr(value, "__array_interface__")


def _readable(item: Any) -> Any:
    return item if array_info(item) else host_array(item)


def _wrap_host(array: Any, is_sample: bool) -> Any:
    if isinstance(array, TensorListCPU):
        return TensorListCPU(array, array.layout())
    if is_sample:
        layout = array.layout() if isinstance(array, TensorCPU) else None
        return TensorCPU(host_array(array), layout)
    array = host_array(array)
    if array.ndim == 0:
        raise ValueError("a single number is no batch; pass a list or an array of samples")
    return TensorListCPU(array)


def _wrap_on_gpu(
    arrays: list[Any], by_sample: bool, cuda_stream: Any, gpu: int | None
) -> tuple[list[Any], int | None]:
    producers = {infer_stream(array) for array in arrays}
    stream = infer_stream(arrays[0], cuda_stream)
    if stream is not None and producers != {stream}:
        if cuda_stream is None:
            stream = None
        elif any(map(_needs_copy, arrays)):
            # The dense copy is made, and later freed, in the order of the framework's own stream.
            internals.cuda.wait_for_stream(stream, gpu)
            stream = None
    wrapped = [_wrap_device(array, by_sample, stream, gpu) for array in arrays]
    if stream is None:
        # DALI's own stream waits for no other. DLPack orders an export on the default stream.
        for producer in {producer or 0 for producer in producers}:
            internals.cuda.wait_for_stream(producer, gpu)
    return wrapped, stream


def _needs_copy(array: Any) -> bool:
    """Whether the adapter may have to copy `array` to make it dense."""
    kind: type = type(array)
    if adapter_for(kind) is None:
        return False
    interface = _interface(array)
    return interface is None or interface.get("strides") is not None


def _interface(array: Any) -> dict[str, Any] | None:
    try:
        return dict(array.__cuda_array_interface__)
    except (AttributeError, KeyError, RuntimeError, TypeError, ValueError):
        return None  # Frameworks refuse it for types that it cannot name, each in its own way.


def _wrap_device(array: Any, is_sample: bool, stream: int | None, gpu: int | None) -> Any:
    if isinstance(array, TensorListGPU):
        return TensorListGPU(array, array.layout())
    wrap = TensorGPU if is_sample else TensorListGPU
    if is_capsule(array):
        return _from_capsule(wrap, array)
    layout = array.layout() if is_sample and isinstance(array, TensorGPU) else None
    # Only DLPack can order the data of a framework that does not expose its stream.
    ordered = isinstance(array, TensorGPU) or infer_stream(array) is not None
    kind: type = type(array)
    if adapter := adapter_for(kind):
        array = adapter.to_dlpack(array)
    interface = _interface(array)
    with internals.cuda.on_device(gpu):
        if hasattr(array, "__dlpack__") and not (ordered and interface):
            return _from_capsule(wrap, array.__dlpack__(stream=stream or _LEGACY_STREAM))
        # DALI would take a type that it lacks for another, and bool for int8.
        dtype = np.dtype(array.__cuda_array_interface__["typestr"])
        if not dali_has(dtype):
            raise _no_such_type(getattr(array, "dtype", dtype))
        wrapped = wrap(array, layout, device_id=-1 if gpu is None else gpu)
        if dtype.kind == "b":
            wrapped.reinterpret(types.BOOL)
        return wrapped


def _from_capsule(wrap: Any, capsule: Any) -> Any:
    try:
        return wrap(capsule)
    except RuntimeError as error:
        _, unsupported, name = str(error).partition("unsupported type ")
        if not unsupported:
            raise
        raise _no_such_type(name) from None


def _no_such_type(name: object) -> TypeError:
    return TypeError(f"DALI has no type {name}; convert the array, to float32 for example")


def _check_alike(parts: list[Any], layout: str | None) -> None:
    dtype, ndim = parts[0].dtype, parts[0].ndim()
    for row, part in enumerate(parts):
        if part.dtype != dtype or part.ndim() != ndim:
            raise ValueError(
                f"sample {row} is {part.dtype.name} with {part.ndim()} dimensions, but sample 0 is "
                f"{dtype.name} with {ndim}; give all samples one type and number of dimensions"
            )
    if layout and len(layout) != ndim:
        raise ValueError(
            f'the layout "{layout}" names {len(layout)} dimensions, but a sample has {ndim}; '
            "give one letter for each dimension, and none for the batch"
        )
