"""Run a program's operators on the calling thread, with no executor between them and it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from nvidia.dali import Pipeline
from nvidia.dali.data_node import DataNode
from nvidia.dali.tensors import TensorListCPU

from .. import internals
from ..internals.operators import LiveOperator
from ..internals.pipelines import Feed, host_batch


class Inline:
    """Evaluates CPU operators on demand. Random ones must get their state as an input."""

    def __init__(self, definition: Pipeline, operators: list[LiveOperator]) -> None:
        self._producers = {node.name: op for op in operators for node in op.outputs}
        self._natives = {
            op.name: op.instantiate(definition, None, None) for op in operators if not op.is_source
        }
        self._sources = {op.name: op.outputs[0].name for op in operators if op.is_source}
        self._threads = internals.operators.thread_pool(1)
        self._values: dict[str, TensorListCPU] = {}
        self._tables: dict[str, tuple[NDArray[Any], TensorListCPU]] = {}
        self._rows, self._most_rows = 0, definition.max_batch_size

    def feed(self, name: str, data: Feed) -> None:
        """Give an external source a small table, or a list of arrays or bytes."""
        assert len(data) <= self._most_rows  # The operators would write past their arrays.
        batch = host_batch(data) if isinstance(data, list) else self._table(name, data)
        self._values[self._sources[name]], self._rows = batch, len(data)

    def _table(self, name: str, data: NDArray[Any]) -> TensorListCPU:
        # To make and free a TensorList costs far more than to copy into the last one.
        known = self._tables.get(name)
        if not known or (known[0].shape, known[0].dtype) != (data.shape, data.dtype):
            array = np.empty(data.shape, data.dtype)
            known = self._tables[name] = array, host_batch(array)
        known[0][...] = data
        return known[1]

    def forget(self) -> None:
        """Let go of what was fed and computed."""
        self._values.clear()

    def batch(self, node: DataNode) -> TensorListCPU:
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
