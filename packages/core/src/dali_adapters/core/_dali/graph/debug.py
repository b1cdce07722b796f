"""Nodes whose values can be looked at while the graph function runs."""

import copy
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from nvidia.dali.data_node import DataNode


def debug_node_class(value_of: Callable[[DataNode], Any]) -> type:
    """A DataNode class whose nodes ask `value_of` for their batch."""

    class DebugNode(DataNode):  # type: ignore[misc]
        """Prints as its batch. Conditionals tell nodes apart by `repr`, so that stays DALI's."""

        def get(self) -> Any:
            """This step's batch: a TensorList, or a list if the field holds objects."""
            return value_of(self)

        def gpu(self) -> DataNode:
            """The same batch on the GPU, if the graph has one."""
            return adopted(super().gpu())

        def cpu(self) -> DataNode:
            """The same batch on the CPU."""
            return adopted(super().cpu())

        def shape(self, **options: Any) -> DataNode:
            """The node that a pipeline gives. It also reads as a list with each sample's shape."""
            node = super().shape(**options)
            host = value_of(node.cpu())
            host = host.as_cpu() if hasattr(host, "as_cpu") else host
            rows = [np.asarray(host[row]) for row in range(len(host))]
            return reading_as(node, [tuple(map(int, row)) for row in rows])

        def __str__(self) -> str:
            return str(self.get())

        def __format__(self, spec: str) -> str:
            # DALI's conditionals format every node that they touch, for a log that is off.
            from_dali = sys._getframe(1).f_globals.get("__name__", "").startswith("nvidia.dali.")
            return format(repr(self) if from_dali else str(self), spec)

    class Shapes(DebugNode):
        """Operators take it as a node. Python reads it as `value`, as in NVIDIA's debug mode.

        So ``shapes[0]`` is each sample's first extent to one, and the first shape to the other.
        """

        value: list[tuple[int, ...]] | tuple[int, ...]

        def __len__(self) -> int:
            return len(self.value)

        def __iter__(self) -> Iterator[Any]:
            return iter(self.value)

        def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
            return np.array(self.value, dtype)

        def __getitem__(self, key: Any) -> Any:
            if isinstance(self.value, tuple):
                return (
                    self.value[key] if isinstance(key, (int, slice)) else super().__getitem__(key)
                )
            axes = len(self.value[0]) if self.value else sys.maxsize
            if isinstance(key, int) and not -axes <= key < axes:
                return self.value[key]
            node = super().__getitem__(key)
            rows = len(self.value)
            has_value = isinstance(key, slice) or (isinstance(key, int) and -rows <= key < rows)
            return reading_as(node, self.value[key]) if has_value else node

        def __eq__(self, other: Any) -> Any:
            return self.value == other if self._is_like(other) else super().__eq__(other)

        def __ne__(self, other: Any) -> Any:
            return self.value != other if self._is_like(other) else super().__ne__(other)

        def _is_like(self, other: Any) -> bool:
            if isinstance(self.value, tuple):
                return isinstance(other, tuple)
            return isinstance(other, list) and all(isinstance(row, tuple) for row in other)

        def __str__(self) -> str:
            return super().__str__() if isinstance(self.value, tuple) else str(self.value)

    def reading_as(node: DataNode, value: Any) -> DataNode:
        node = copy.copy(node)  # A full slice gives the node itself.
        node.__class__, node.value = Shapes, value
        return node

    def adopted(node: DataNode) -> DataNode:
        node.__class__ = DebugNode
        return node

    return DebugNode
