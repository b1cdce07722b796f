"""Send each sample one of two ways, in a graph with or without conditionals."""

from nvidia.dali import fn
from nvidia.dali.data_node import DataNode


def split(node: DataNode, predicate: DataNode) -> tuple[DataNode, DataNode]:
    """The samples for which `predicate` holds, and the others. Nothing is copied."""
    chosen, others = fn._conditional.split(node, predicate=predicate)
    return chosen, others


def merge(chosen: DataNode, others: DataNode, predicate: DataNode) -> DataNode:
    """The inverse of `split`."""
    return fn._conditional.merge(chosen, others, predicate=predicate)
