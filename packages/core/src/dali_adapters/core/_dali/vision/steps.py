"""Add a Python function of some nodes to the graph: on a loader's workers, or else inside DALI."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from nvidia.dali import fn
from nvidia.dali.data_node import DataNode

from ..._collate.batch import Column
from .. import internals
from ..graph.host import Chunk, HostStep, Result
from ..graph.trace import Tracer, current_tracer

Function = Callable[..., Sequence[Column]]
"""Takes some rows of each input, and gives those rows of each result."""


@dataclass(eq=False)
class Call(HostStep):
    """A function of host values."""

    function: Function
    inputs: list[int]
    slow: Callable[..., bool] = lambda *_: False

    def run(self, chunk: Chunk, *inputs: Column) -> Sequence[Column]:
        return self.function(*inputs)

    def is_slow(self, *inputs: Column) -> bool:
        return self.slow(*inputs)


def host_tracer(*nodes: object) -> Tracer | None:
    """The loader's tracer, if its workers can take these nodes.

    In a branch they cannot, as they would also get the rows that do not take it.
    """
    tracer = current_tracer.get()
    if tracer is None or internals.graphs.inside_branch():
        return None
    return tracer if all(map(tracer.is_on_host, nodes)) else None


def on_host(tracer: Tracer, function: Function, *inputs: DataNode) -> DataNode:
    """The node for the one result of a quick function of host values."""
    return tracer.add_result(Call(function, list(map(tracer.number_of, inputs))), Result())


def computed(
    function: Function, inputs: Sequence[object], results: Sequence[Result], *, slow: bool = False
) -> list[DataNode]:
    """A node for each result of `function`."""
    if tracer := host_tracer(*inputs):
        step = Call(function, list(map(tracer.number_of, inputs)), lambda *_: slow)
        return [tracer.add_result(step, result) for result in results]
    layouts = [result.description.get("layout", "") for result in results]
    nodes = fn.python_function(
        *(on_cpu(node) if isinstance(node, DataNode) else node for node in inputs),
        function=partial(_for_dali, function),
        num_outputs=len(results),
        batch_processing=True,
        **({"output_layouts": layouts} if any(layouts) else {}),
    )
    return list(nodes) if len(results) > 1 else [nodes]


def on_cpu(node: DataNode) -> DataNode:
    """The node, where named arguments and Python functions can take it."""
    return node.cpu() if node.device == "gpu" else node


def _for_dali(function: Function, *inputs: Column) -> Any:
    results = tuple([_exportable(row) for row in result] for result in function(*inputs))
    return results if len(results) > 1 else results[0]


def _exportable(row: NDArray[Any] | bytes | memoryview) -> NDArray[Any]:
    array = row if isinstance(row, np.ndarray) else np.frombuffer(row, np.uint8)
    return np.require(array, requirements=["C", "W"])
