"""Hand a pipeline's outputs to a framework."""

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np
from nvidia.dali import types
from nvidia.dali.tensors import TensorCPU, TensorGPU

from ...._arrays.adapter import Adapter
from ...._arrays.structure import Structure
from ...._collate.batch import Batch, Column, Ragged
from ...._collate.handoff import native_column
from ... import internals
from ...graph.outputs import output_columns
from ..feeding import TENSOR_LISTS
from ..objects import Objects, unpack

_PINNED = 3  # DLPack's device type for pinned host memory.


class Handoff:
    """Turns outputs into native columns, in a dict with an entry for each name."""

    def __init__(self, adapter: Adapter, names: Sequence[str] | None) -> None:
        self._adapter = adapter
        self._names = names
        self._structures: dict[int, Structure] = {}

    def __call__(self, pipeline: Any, outputs: tuple[Any, ...]) -> Batch:
        named = self._named(outputs)
        if id(pipeline) not in self._structures:
            self._structures[id(pipeline)] = Structure(named, lists=True)
        structure = self._structures[id(pipeline)]
        leaves = [unpack(leaf) for leaf in structure.leaves(named, "a batch")]
        batches = [leaf for leaf in leaves if not isinstance(leaf, Objects)]
        # The old executor writes later batches over this one.
        shared = output_columns(batches, copy=not pipeline.exec_dynamic)
        columns = map(_unpinned, batches, shared)
        native = [
            list(leaf)
            if isinstance(leaf, Objects)
            else native_column(name, next(columns), self._adapter)
            for name, leaf in zip(structure.names, leaves, strict=True)
        ]
        return Batch(structure, native)

    def _named(self, outputs: tuple[Any, ...]) -> dict[str, Any]:
        names = self._names or [str(index) for index in range(len(outputs))]
        if len(names) == len(outputs):
            return dict(zip(names, outputs, strict=True))
        if len(names) == 1 and hasattr(outputs, "_fields"):
            return {names[0]: outputs}
        raise ValueError(
            f"the pipeline has {len(outputs)} outputs, but the iterator has {len(names)} names "
            f"for them, {list(names)}; give one name for each output"
        )


def _unpinned(batch: Any, column: Column) -> Column:
    """`column`, outside DALI's pinned pool, where a CPU output lies if a GPU operator reads it.

    An upload from pinned memory returns at once, and DALI would write a later batch over it.
    """
    if not len(batch) or batch[0].__dlpack_device__()[0] != _PINNED:
        return column
    return Ragged(map(np.array, column)) if isinstance(column, Ragged) else np.array(column)


def describe_tensor(source: Any) -> tuple[tuple[int, ...], str]:
    """The shape and the NumPy type name of a DALI tensor, or of a TensorList as one tensor."""
    if isinstance(source, TENSOR_LISTS):
        shapes = {tuple(shape) for shape in source.shape()}
        if len(shapes) != 1:
            raise ValueError(
                f"the batch holds samples of {len(shapes)} shapes, so it is not one tensor; "
                "copy each sample by itself"
            )
        shape = (len(source), *shapes.pop())
    elif isinstance(source, (TensorCPU, TensorGPU)):
        shape = tuple(source.shape())
    else:
        raise TypeError(f"the source is a {type(source).__name__}, not a DALI tensor or TensorList")
    return shape, types.to_numpy_type(source.dtype)().dtype.name


def copy_out(source: Any, address: int, stream: int | None) -> None:
    """Copy to memory on the same device. With a stream, the copy is queued there."""
    if (gpu := internals.cuda.gpu_of(source)) is None:
        source.copy_to_external(ctypes.c_void_p(address))
        return
    handle = None if stream is None else ctypes.c_void_p(stream)
    # DALI can hold back the reuse of its buffer only if the buffer has a stream of its own.
    queued = stream is not None and source.stream is not None
    with internals.cuda.on_device(gpu):
        source.copy_to_external(ctypes.c_void_p(address), handle, non_blocking=queued)
