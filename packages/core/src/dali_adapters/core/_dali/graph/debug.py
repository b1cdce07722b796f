"""Nodes whose values can be looked at while the graph function runs."""

import sys
from collections.abc import Callable
from typing import Any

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

        def __str__(self) -> str:
            return str(self.get())

        def __format__(self, spec: str) -> str:
            # DALI's conditionals format every node that they touch, for a log that is off.
            from_dali = sys._getframe(1).f_globals.get("__name__", "").startswith("nvidia.dali.")
            return format(repr(self) if from_dali else str(self), spec)

    def adopted(node: DataNode) -> DataNode:
        node.__class__ = DebugNode
        return node

    return DebugNode
