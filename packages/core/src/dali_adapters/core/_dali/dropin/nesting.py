"""A pipeline's outputs as DALI needs them, a flat list of nodes, and as the user wrote them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from nvidia.dali import types
from nvidia.dali.data_node import DataNode

from ..._arrays.leaves import as_array
from ..._arrays.structure import Structure, describe, map_fields
from .. import internals
from .feeding import TENSOR_LISTS
from .objects import OBJECT_LAYOUT, pack, unpack

_ENUMS = (types.DALIDataType, types.DALIImageType, types.DALIInterpType)


class Outputs:
    """A tuple of outputs, each a node, a constant or a structure of them.

    Constants become nodes, so the pipeline must be the current one.
    """

    def __init__(self, outputs: tuple[Any, ...]) -> None:
        nested = [_as_nodes(str(index), output) for index, output in enumerate(outputs)]
        tree = outputs._make(nested) if hasattr(outputs, "_make") else tuple(nested)
        self._structure = Structure(tree, lists=True)
        self.nodes: list[DataNode] = self._structure.leaves(tree)

    def rebuild(self, batches: Sequence[Any]) -> tuple[Any, ...]:
        """The outputs with the TensorList, or the objects, of each node in its place."""
        outputs: tuple[Any, ...] = self._structure.build(map(unpack, batches))
        return outputs


def _as_nodes(name: str, value: Any) -> Any:
    if isinstance(value, TENSOR_LISTS):
        if (adopt := internals.interception.current_interception().adopt) is None:
            raise TypeError(
                f"{describe(name)} of the outputs is a TensorList; feed it to an external source"
            )
        return adopt(value)
    if isinstance(value, DataNode):
        return value
    if isinstance(value, types.ScalarConstant):
        return internals.graphs.scalar_node(value)
    if type(value) in (list, tuple) and all(isinstance(item, (int, float)) for item in value):
        return types.Constant(value, device="cpu")
    if type(value) in (list, tuple):
        return type(value)(_as_nodes(f"{name}.{i}", item) for i, item in enumerate(value))
    if Structure(value).names != [""]:
        return map_fields(lambda field, leaf: _as_nodes(f"{name}.{field}", leaf), value)
    return _constant(name, value)


def _constant(name: str, value: Any) -> DataNode:
    if isinstance(value, int) and not -(2**31) <= value < 2**31:
        raise ValueError(
            f"the constant {value} in {describe(name)} of the outputs does not fit DALI's 32-bit "
            "constants; give it through an external source"
        )
    if isinstance(value, (int, float, *_ENUMS)):
        return types.Constant(value, device="cpu")
    if (array := as_array(value)) is not None:
        return types.Constant(np.asarray(array), device="cpu")
    if callable(value):
        raise TypeError(
            f"{describe(name)} of the outputs is a {type(value).__name__}; call it to get a node"
        )
    return types.Constant(pack(value), layout=OBJECT_LAYOUT, device="cpu")
