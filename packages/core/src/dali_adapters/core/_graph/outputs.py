"""Turn DALI's outputs into columns, without copying where that is safe."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from nvidia.dali.tensors import TensorGPU

from .._collate.batch import Column, Ragged


def output_columns(
    outputs: Sequence[Any], *, rows: Sequence[int] | None = None, copy: bool = False
) -> list[Column]:
    """A column for each TensorList, of all samples or of `rows`. No two share memory.

    The columns keep DALI's memory alive, except under the old executor, which needs `copy`.
    """
    columns = []
    taken: set[int] = set()
    for output in outputs:
        samples = range(len(output)) if rows is None else rows
        # Two outputs of one node, or x and reshape(x), are views of the same samples.
        addresses = {output[row].data_ptr() for row in samples} - {0}
        shared = copy or not taken.isdisjoint(addresses)
        taken |= addresses
        if rows is None and not shared and output.is_dense_tensor():
            columns.append(_array(output.as_tensor()))
        else:
            repeats = len(addresses) < len(samples)
            columns.append(_gather(output, samples, copy=shared or repeats))
    return columns


def _gather(output: Any, rows: Sequence[int], *, copy: bool) -> Column:
    tensors = [output[row] for row in rows]
    uniform = len({tuple(tensor.shape()) for tensor in tensors}) == 1
    if uniform or copy:
        packed = type(output)(tensors, output.layout())  # One contiguous copy, on either device.
        if uniform:
            return _array(packed.as_tensor())
        tensors = [packed[row] for row in range(len(packed))]
    return Ragged(map(_array, tensors))


def _array(tensor: Any) -> Any:
    """A writable NumPy view of a CPU tensor. A GPU tensor stays as it is, for DLPack."""
    return tensor if isinstance(tensor, TensorGPU) else np.asarray(tensor)
