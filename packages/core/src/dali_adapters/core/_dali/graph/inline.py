"""Run a program's operators on the calling thread, with no executor between them and it."""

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
        self._rows, self._most_rows = 0, definition.max_batch_size

    def feed(self, name: str, data: Any) -> None:
        """Give an external source a NumPy batch, or a list of arrays or bytes, with no copy."""
        assert len(data) <= self._most_rows  # The operators would write past their arrays.
        batch = internals.pipelines.host_batch(data)
        is_list = isinstance(batch, list)
        self._values[self._sources[name]] = (
            TensorListCPU(batch, contiguous=False) if is_list else batch
        )
        self._rows = len(data)

    def forget(self) -> None:
        """Let go of what was fed and computed."""
        self._values.clear()

    def batch(self, node: DataNode) -> Any:
        """A node's samples."""
        if node.name not in self._values:
            operator = self._producers[node.name]
            inputs = list(map(self.batch, operator.inputs))
            named = {name: self.batch(source) for name, source in operator.named_inputs.items()}
            outputs = internals.operators.run_operator(
                self._natives[operator.name], inputs, named, self._rows, self._threads, None
            )
            self._values.update(zip((n.name for n in operator.outputs), outputs, strict=True))
        return self._values[node.name]
