"""Turn DALI's outputs into columns, without copying where that is safe."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from nvidia.dali.tensors import TensorGPU, TensorListCPU, TensorListGPU

from ..._collate.batch import Column, Ragged
from .. import internals
from ..internals.pipelines import TensorList


def output_columns(
    outputs: Sequence[TensorList], *, rows: Sequence[int] | None = None, copy: bool = False
) -> list[Column]:
    """A column for each TensorList, of all samples or of `rows`. No two share memory.

    Dense columns keep DALI's memory alive, except under the old executor, which needs `copy`.
    """
    columns = []
    taken: set[int] = set()
    for output in outputs:
        # Two outputs of one node, or x and reshape(x), are views of the same samples.
        ends = {output[0].data_ptr(), output[len(output) - 1].data_ptr()}
        # Every row of a constant, in every run, is one view of the operator's own memory.
        own = len(ends) == 2 and taken.isdisjoint(ends) and output.is_dense_tensor()
        if own and not copy and rows is None:
            taken |= ends
            columns.append(_array(output.as_tensor()))
        else:
            columns.append(_copied(output, range(len(output)) if rows is None else rows))
    return columns


def packed(samples: Any, rows: Iterable[int] | None = None) -> TensorList:
    """A TensorList with one contiguous copy of some DALI tensors, or of these `rows` of them."""
    tensors = [samples[row] for row in (range(len(samples)) if rows is None else rows)]
    gpu = internals.cuda.gpu_of(tensors[0])
    # DALI allocates on the current device, not on the samples'.
    with internals.cuda.on_device(gpu):
        return (TensorListCPU if gpu is None else TensorListGPU)(tensors, tensors[0].layout())


def _copied(output: TensorList, rows: Sequence[int]) -> Column:
    shapes = output.shape()
    if len({shapes[row] for row in rows}) == 1:
        return _array(packed(output, rows).as_tensor())
    # Each row gets memory of its own: JAX and TensorFlow fail on a view that is not aligned.
    return Ragged(_array(packed(output, [row])[0]) for row in rows)


def _array(tensor: Any) -> Any:
    """A writable NumPy view of a CPU tensor. A GPU tensor stays as it is, for DLPack."""
    return tensor if isinstance(tensor, TensorGPU) else np.asarray(tensor)
