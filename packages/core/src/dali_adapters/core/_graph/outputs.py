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

    Dense columns keep DALI's memory alive, except under the old executor, which needs `copy`.
    """
    columns = []
    taken: set[int] = set()
    for output in outputs:
        # Two outputs of one node, or x and reshape(x), are views of the same samples.
        addresses = {output[row].data_ptr() for row in range(len(output))}
        # Every row of a constant, in every run, is one view of the operator's own memory.
        own = len(addresses) == len(output) > 1 and taken.isdisjoint(addresses)
        taken |= addresses
        if own and not copy and rows is None and output.is_dense_tensor():
            columns.append(_array(output.as_tensor()))
        else:
            columns.append(_copied(output, range(len(output)) if rows is None else rows))
    return columns


def _copied(output: Any, rows: Sequence[int]) -> Column:
    # A TensorList made from tensors is one contiguous copy, on either device.
    packed = type(output)([output[row] for row in rows], output.layout())
    if len(set(packed.shape())) == 1:
        return _array(packed.as_tensor())
    return Ragged(_array(packed[row]) for row in range(len(packed)))


def _array(tensor: Any) -> Any:
    """A writable NumPy view of a CPU tensor. A GPU tensor stays as it is, for DLPack."""
    return tensor if isinstance(tensor, TensorGPU) else np.asarray(tensor)
