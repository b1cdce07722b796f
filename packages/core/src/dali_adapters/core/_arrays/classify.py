"""Whose array a value is, and where it lives."""

import sys
from dataclasses import dataclass, replace
from typing import Any, Literal

from .capsules import Capsule, is_capsule
from .registry import adapter_for

# DLPack's device types. Pinned memory (3) is on the host, and managed memory (13) on a GPU.
_DLPACK_HOST = (1, 3)
_DLPACK_CUDA = (2, 13)


@dataclass(frozen=True)
class ArrayInfo:
    """What `classify` found."""

    framework: str
    """An adapter's name, ``"dali"``, ``"dlpack"`` or ``"cuda_array"``."""

    device: Literal["cpu", "gpu"]
    """Where the memory is."""

    device_id: int | None = None
    """The GPU's CUDA ordinal. None on the CPU, and for ``"cuda_array"``, which does not say."""

    is_batch: bool = False
    """True for a DALI TensorList and for a list or tuple of arrays."""


def classify(value: Any) -> ArrayInfo:
    """Describe an array, a DLPack capsule, or a list of them that all live on one device.

    Imports no framework, uses no capsule up, and touches CUDA for no CPU array.
    """
    if not isinstance(value, (list, tuple)):
        return _required(value, "the value")
    if not value:
        raise ValueError("the batch is empty, so it has no device; give it at least one sample")
    samples = [_required(sample, f"sample {row}") for row, sample in enumerate(value)]
    first = samples[0]
    known = next((info for info in samples if info.device_id is not None), first)
    for row, info in enumerate(samples):
        if info.is_batch:
            raise TypeError(f"sample {row} is itself a batch; pass one batch at a time")
        like = known if info.device == first.device else first
        if info.device != first.device or info.device_id not in (None, known.device_id):
            raise ValueError(
                f"sample {row} is on {_place(info)}, but sample {samples.index(like)} is on "
                f"{_place(like)}; move all samples of a batch to one device"
            )
    return replace(first, device_id=known.device_id, is_batch=True)


def array_info(value: Any) -> ArrayInfo | None:
    """Describe one array or TensorList; None for anything else."""
    kind: type = type(value)
    if adapter := adapter_for(kind):
        return _located(adapter.name, adapter.gpu_of(value))
    if dali := sys.modules.get("nvidia.dali.tensors"):
        is_batch = isinstance(value, (dali.TensorListCPU, dali.TensorListGPU))
        if is_batch or isinstance(value, (dali.TensorCPU, dali.TensorGPU)):
            on_gpu = isinstance(value, (dali.TensorGPU, dali.TensorListGPU))
            return replace(
                _located("dali", value.device_id() if on_gpu else None), is_batch=is_batch
            )
    if is_capsule(value):
        return _from_dlpack_device(Capsule(value))
    if hasattr(value, "__dlpack_device__"):
        return _from_dlpack_device(value)
    if hasattr(value, "__cuda_array_interface__"):
        return ArrayInfo("cuda_array", "gpu")
    if hasattr(value, "__dlpack__"):
        return _from_dlpack_device(Capsule(value.__dlpack__()))
    return None


def _required(value: Any, what: str) -> ArrayInfo:
    if info := array_info(value):
        return info
    raise TypeError(
        f"{what} is a {type(value).__name__}, which is no array of an installed adapter and has "
        "neither __dlpack__ nor __cuda_array_interface__; convert it to a NumPy array"
    )


def _from_dlpack_device(value: Any) -> ArrayInfo:
    kind, ordinal = map(int, value.__dlpack_device__())
    if kind not in _DLPACK_HOST + _DLPACK_CUDA:
        raise ValueError(
            f"the array is on DLPack device type {kind}, which is neither the CPU nor a CUDA GPU; "
            "copy it to the host"
        )
    return _located("dlpack", ordinal if kind in _DLPACK_CUDA else None)


def _located(framework: str, gpu: int | None) -> ArrayInfo:
    return ArrayInfo(framework, "cpu" if gpu is None else "gpu", gpu)


def _place(info: ArrayInfo) -> str:
    if info.device == "cpu":
        return "the CPU"
    return "a GPU" if info.device_id is None else f"GPU {info.device_id}"
