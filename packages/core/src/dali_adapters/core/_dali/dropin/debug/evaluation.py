"""Run each operator of a graph as soon as it is added."""

import random
from collections import Counter
from collections.abc import Callable, Hashable
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from nvidia.dali.data_node import DataNode
from nvidia.dali.experimental import dynamic
from nvidia.dali.tensors import TensorListCPU, TensorListGPU

from ... import internals
from ...graph.debug import debug_node_class
from ..feeding import contiguous
from ..objects import unpack
from .seeds import operator_seeds

# For each operator, a TensorList for each output, or a function that reads an external source.
_values: WeakKeyDictionary[Any, list[Any] | Callable[[], list[Any]]] = WeakKeyDictionary()


DebugNode = debug_node_class(lambda node: unpack(contiguous(batch_of(node))))


def set_values(operator: internals.operators.LiveOperator, values: Any) -> None:
    """Give an operator's outputs their batches, or a function that is asked for them later."""
    if operator.outputs:
        _values[operator.outputs[0].source] = values


def batch_of(node: DataNode) -> Any:
    """The TensorList of a node, on the node's device."""
    if node.source not in _values:
        raise RuntimeError(
            f'node "{node.name}" has no value; in debug mode, create it inside the graph function'
        )
    values = _values[node.source]
    batch = (values() if callable(values) else values)[node.index]
    if node.device == "cpu":
        return batch.as_cpu() if isinstance(batch, TensorListGPU) else batch
    return internals.cuda.to_gpu(batch) if isinstance(batch, TensorListCPU) else batch


class Evaluator:
    """Runs operators, and keeps readers and random operators from one step to the next.

    A step's operators are new objects. One continues an earlier one if it is the same operator,
    with the same arguments, for the same number of times in its step.
    """

    def __init__(self, pipeline: Any, gpu: int | None) -> None:
        self.gpu = gpu
        self.readers: dict[str, Any] = {}
        self._threads = dynamic.ThreadPool(pipeline.num_threads, device_id=gpu)
        self._stream = None if gpu is None else dynamic.stream(device_id=gpu)
        self._is_seeded = pipeline.seed is not None
        self._seeds = operator_seeds(pipeline.seed if self._is_seeded else _random_seed())
        self._stateful: dict[Hashable, Any] = {}
        self._turns: dict[Hashable, int] = {}  # Which of the seeds each call gets.
        self.start_step()

    def start_step(self) -> None:
        """Begin to count operators anew."""
        self._seen: Counter[Hashable] = Counter()
        self._calls: dict[str, Hashable] = {}
        self._last_call: tuple[object, Hashable] = (None, None)

    def start_over(self) -> None:
        """Put every reader and random operator back to its first step."""
        self._stateful.clear()
        self.readers.clear()

    def deal_as_a_pipeline(self, order: list[str]) -> bool:
        """Deal the seeds in this order of operator names. True if that changes any of them."""
        needed = [self._calls[name] for name in order if name in self._calls]
        turns = {call: turn for turn, call in enumerate(dict.fromkeys([*needed, *self._turns]))}
        if not self._is_seeded or turns == self._turns:
            return False
        self._turns = turns
        return True

    def run(self, pipeline: Any, operator: internals.operators.LiveOperator, rows: int) -> None:
        """Give the operator's outputs their values. `rows` is the size of this step's batch."""
        inputs = [batch_of(node) for node in operator.inputs]
        named = {name: batch_of(node) for name, node in operator.named_inputs.items()}
        sizes = [len(batch) for batch in (*inputs, *named.values())]
        native = self._native(pipeline, operator)
        if sizes and not any(sizes):  # A branch that no sample takes.
            set_values(operator, [_no_samples(operator.device) for _ in operator.outputs])
            return
        rows = max(sizes, default=rows)
        outputs = internals.operators.run_operator(
            native, inputs, named, rows, self._threads, self._stream
        )
        if self._stream is not None:
            self._stream.synchronize()
        set_values(operator, outputs)

    def _native(self, pipeline: Any, operator: internals.operators.LiveOperator) -> Any:
        traits = internals.operators.traits_of(operator.schema)
        if not traits.takes_seed:
            return operator.instantiate(pipeline, self.gpu, None)
        is_reader = not traits.is_random
        # A reader's arguments may be objects whose repr changes at every step.
        kind = traits.name, None if is_reader else repr(operator.arguments)
        self._seen[kind] += 1
        key = kind, self._seen[kind]
        seed = None
        if "seed" not in operator.arguments:
            if operator.call is not self._last_call[0]:
                self._last_call = operator.call, key
            call = self._calls[operator.name] = self._last_call[1]
            seed = self._seeds[self._turns.setdefault(call, len(self._turns)) % len(self._seeds)]
        if key not in self._stateful:
            self._stateful[key] = operator.instantiate(pipeline, self.gpu, seed)
            if is_reader:
                self.readers[operator.name] = self._stateful[key]
        return self._stateful[key]


def _random_seed() -> int:
    """A seed that leaves the global generator alone."""
    return random.SystemRandom().getrandbits(32)


def _no_samples(device: str) -> Any:
    # From an array: an empty list would be pinned, and merging it would then need CUDA.
    return TensorListCPU(np.empty(0, np.uint8)) if device == "cpu" else TensorListGPU()
