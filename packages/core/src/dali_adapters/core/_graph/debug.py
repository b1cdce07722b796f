"""Nodes whose values can be looked at while the graph function runs."""

from collections.abc import Callable
from typing import Any

from nvidia.dali.data_node import DataNode


def inspectable_nodes(evaluate: Callable[[DataNode], Any]) -> type:
    """A DataNode class whose nodes compute their value when asked.

    A value depends only on the batch and its place, so it is what the whole graph will compute.
    """

    class DebugNode(DataNode):  # type: ignore[misc]
        def get(self) -> Any:
            """This node's value for the current batch, as a TensorList."""
            return evaluate(self)

        def __repr__(self) -> str:
            return str(self.get())

        __str__ = __repr__

    return DebugNode
