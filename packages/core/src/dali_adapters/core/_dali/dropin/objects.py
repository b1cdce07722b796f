"""Carry strings and other objects through a pipeline, row for row.

An object travels as its pickle, in a tensor with a layout of its own. So it stays with its sample
through prefetching, worker processes, conditionals and `permute_batch`, and needs no bookkeeping.
"""

import pickle
from typing import Any

import cloudpickle
import numpy as np
from numpy.typing import NDArray
from nvidia.dali import types

OBJECT_LAYOUT = "$"


class Objects(list[Any]):
    """One object for each row. As a subclass of list, it is a leaf in every structure."""


def pack(value: Any) -> NDArray[np.uint8]:
    """The sample that stands for `value`."""
    return np.frombuffer(cloudpickle.dumps(value), np.uint8)


def unpack(batch: Any) -> Any:
    """The objects that a TensorList stands for; any other value as it is."""
    if isinstance(batch, list) or batch.layout() != OBJECT_LAYOUT:
        return batch
    if batch.dtype != types.UINT8:
        raise TypeError(
            "an operator changed a field that holds strings or other objects; "
            "pass such a field to the outputs as it is"
        )
    host = batch.as_cpu()
    return Objects(pickle.loads(np.asarray(host[row]).tobytes()) for row in range(len(host)))
