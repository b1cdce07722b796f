"""Run a program's operators on the calling thread, with no executor between them and it."""

from collections.abc import Callable, Iterator
from typing import Any

from nvidia.dali import Pipeline
from nvidia.dali.data_node import DataNode
from nvidia.dali.tensors import TensorListCPU

from .. import internals
from ..internals.operators import LiveOperator


class Inline:
    """Evaluates CPU operators on demand. Random ones must get their state as an input."""

    def __init__(self, definition: Pipeline, operators: list[LiveOperator]) -> None:
        self._producers = {node.name: op for op in operators for node in op.outputs}
        self._natives = {
            op.name: op.instantiate(definition, None, None) for op in operators if not op.is_source
        }
        self._sources = {op.name: op.outputs[0].name for op in operators if op.is_source}
        self._threads = internals.operators.thread_pool(1)
        self._values: dict[str, Any] = {}
        self._rows = 0

    def feed(self, name: str, data: Any) -> None:
        """Give an external source a NumPy batch, or a list of NumPy samples. Nothing is copied."""
        self._values[self._sources[name]] = internals.pipelines.host_batch(data)
        self._rows = len(data)

    def forget(self) -> None:
        """Let go of what was fed and computed."""
        self._values.clear()

    def batch(self, node: DataNode) -> Any:
        """A node's samples."""
        if node.name not in self._values:
            self._values[node.name] = self._compute(node, range(self._rows))
        return self._values[node.name]

    def parts(self, node: DataNode, most: Callable[[], int]) -> Iterator[Any]:
        """A node's samples, computed `most()` at a time as they are asked for."""
        rows = range(0)
        while rows.stop < self._rows:
            rows = range(rows.stop, min(rows.stop + most(), self._rows))
            yield self._compute(node, rows)

    def _compute(self, node: DataNode, rows: range) -> Any:
        def part(source: DataNode) -> Any:
            batch = self.batch(source)
            return TensorListCPU([batch[row] for row in rows], contiguous=False)

        operator = self._producers[node.name]
        inputs = list(map(part, operator.inputs))
        named = {name: part(source) for name, source in operator.named_inputs.items()}
        native = self._natives[operator.name]
        outputs = internals.operators.run_operator(
            native, inputs, named, len(rows), self._threads, None
        )
        return outputs[node.index]
