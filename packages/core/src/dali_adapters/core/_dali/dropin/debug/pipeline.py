"""A pipeline that calls its graph function at every step, on real values."""

import dataclasses
from collections import defaultdict, deque
from collections.abc import Callable
from typing import Any

from nvidia import dali

from ...._arrays.classify import array_info
from ... import internals
from ...graph.outputs import packed
from ..feeding import TENSOR_LISTS, Feed, owned, prepare
from ..nesting import Outputs
from ..pipeline import Pipeline, as_outputs
from .evaluation import DebugNode, Evaluator, batch_of, set_values


class _StartOver(BaseException):
    """The first step has learned something that it needed earlier. Passes through user code."""


class _Input:
    """An external source, as the first step defined it."""

    def __init__(self, operator: internals.operators.LiveOperator) -> None:
        self.operator = operator
        self.is_attached = False
        self.batch: Any = None


class DebugPipeline(Pipeline):
    """What ``pipeline_def(debug=True)`` makes. Nothing is prefetched but the sources' data."""

    def __init__(self, define: Callable[[Pipeline], Any], **kwargs: Any) -> None:
        if kwargs.get("enable_checkpointing") or kwargs.get("checkpoint"):
            raise ValueError("debug mode has no checkpoints; turn off one or the other")
        super().__init__(**kwargs)
        if not (self.max_batch_size or 0) > 0 < (self.num_threads or 0):
            raise ValueError("debug mode needs a positive `batch_size` and `num_threads`")
        gpu = None if super()._interception().on_cpu else self.device_id or 0
        self._define = define
        self._evaluator = Evaluator(self, gpu)
        self._queues: defaultdict[str, deque[Any]] = defaultdict(deque)
        self._inputs: list[_Input] = []
        self._opened: list[Any] = []
        self._is_first = True
        self._is_fetched = False
        self._rows: int | None = None
        self._ahead: tuple[Any, ...] | None = None
        self._begin_pass()

    # DALI's interface

    def build(self) -> None:
        """There is nothing to build."""

    def feed_input(
        self,
        data_node: Any,
        data: Any,
        layout: str | None = None,
        cuda_stream: Any = None,
        use_copy_kernel: bool = False,
    ) -> None:
        """Queue one batch for the external source of that name."""
        name = data_node if isinstance(data_node, str) else data_node.name
        if any(i.operator.name == name and not i.operator.is_fed for i in self._inputs):
            raise RuntimeError(f'input "{name}" has a `source`, so it cannot be fed')
        self._on_feed(name, data, layout, cuda_stream, use_copy_kernel)

    def run(self, cuda_stream: Any = None, /, **pipeline_inputs: Any) -> tuple[Any, ...]:
        """Feed `pipeline_inputs` by name, and call the graph function."""
        for name, data in pipeline_inputs.items():
            self.feed_input(name, data)
        return self.outputs()

    def schedule_run(self) -> None:
        """Read the sources' next batches, which shows whether the epoch has ended."""
        if self._is_first or self._is_fetched or internals.sources.input_ended(self):
            return
        try:
            internals.sources.call_sources(self)
            self._is_fetched = True
        except StopIteration:
            internals.sources.end_input(self)

    def outputs(self, cuda_stream: Any = None) -> tuple[Any, ...]:
        """Call the graph function."""
        ahead, self._ahead = self._ahead, None
        return ahead or self._step()

    share_outputs = outputs

    def release_outputs(self) -> None:
        """The outputs belong to the caller."""

    def empty(self) -> bool:
        """Whether no step's data is waiting."""
        return not (self._is_fetched or self._ahead)

    def reader_meta(self, name: str | None = None) -> dict[str, Any]:
        """As in DALI. The readers exist only once the first step has run, so this may run it."""
        if self._is_first:
            self._ahead = self._step()
        meta = {
            key: internals.operators.reader_meta(op) for key, op in self._evaluator.readers.items()
        }
        if name is not None and name not in meta:
            raise ValueError(f'the graph has no reader named "{name}"; it has {list(meta)}')
        return meta if name is None else meta[name]

    def epoch_size(self, name: str | None = None) -> Any:
        """As in DALI."""
        if name is not None:
            return self.reader_meta(name)["epoch_size_padded"]
        return {key: meta["epoch_size_padded"] for key, meta in self.reader_meta().items()}

    def serialize(self, *args: Any, **kwargs: Any) -> bytes:
        """Refused: there is no fixed graph."""
        raise RuntimeError("a pipeline in debug mode has no fixed graph; turn `debug` off")

    def _twin(self) -> None:
        """Python code runs at every step, so there is none."""

    # One step

    def _step(self) -> tuple[Any, ...]:
        self.schedule_run()
        if not self._is_first and not self._is_fetched:
            raise StopIteration
        for known in self._inputs:
            if known.is_attached and known.operator.is_fed and not self._can_give(known):
                raise _no_data(known)
        self._is_fetched, self._rows = False, None
        for known in self._inputs:
            self._advance(known)
        with internals.cuda.on_device(self._evaluator.gpu):
            while True:
                try:
                    outputs = self._pass()
                except _StartOver:
                    self._evaluator.start_over()
                else:
                    self._is_first = False
                    return outputs

    def _begin_pass(self) -> None:
        self._added: list[internals.operators.LiveOperator] = []
        self._unread: list[tuple[internals.operators.LiveOperator, _Input]] = []
        self._inputs_seen = self._opens_seen = 0
        self._assumed_full = self._is_adopting = False
        self._evaluator.start_step()

    def _pass(self) -> tuple[Any, ...]:
        try:
            with self:
                outputs = Outputs(as_outputs(self._define(self)))
                self._attach_inputs()
                # A copy, because an operator's result may be a view of its own memory.
                batches = [packed(batch_of(node)) for node in outputs.nodes]
            needed = [*outputs.nodes, *internals.graphs.sinks(self)]
            if self._is_first and self._evaluator.deal_as_a_pipeline(
                internals.graphs.operator_order(needed)
            ):
                raise _StartOver
            return outputs.rebuild(batches)
        finally:
            internals.graphs.forget_sinks(self)
            for operator, known in self._unread:
                set_values(operator, [known.batch])
            for operator in self._added:
                operator.untie()
            self._begin_pass()

    def _interception(self) -> internals.interception.Interception:
        return dataclasses.replace(
            super()._interception(),
            node_class=DebugNode,
            observe=self._observe,
            adopt=self._adopt,
            once=self._once,
        )

    def _observe(self, operator: internals.operators.LiveOperator) -> None:
        self._added.append(operator)
        if operator.is_source:
            if not self._is_adopting:
                self._observe_source(operator)
            return
        self._attach_inputs()
        self._assumed_full |= self._rows is None
        self._evaluator.run(self, operator, self._rows or self.max_batch_size)

    def _adopt(self, value: Any) -> Any:
        """A node for a batch that Python code has computed, such as a result of ``get()``."""
        is_samples = isinstance(value, list) and value and all(map(_is_sample, value))
        if not (is_samples or isinstance(value, TENSOR_LISTS)):
            return value
        batch = owned(prepare(value, gpu=self._evaluator.gpu))
        self._is_adopting = True
        node = dali.fn.external_source(device=array_info(batch).device)  # type: ignore[union-attr]
        self._is_adopting = False
        set_values(self._added[-1], [batch])
        return node

    # External sources

    def _once(self, open_source: Callable[[], Any]) -> Any:
        if self._opens_seen == len(self._opened):
            self._opened.append(open_source())
        self._opens_seen += 1
        return self._opened[self._opens_seen - 1]

    def _observe_source(self, operator: internals.operators.LiveOperator) -> None:
        if self._inputs_seen == len(self._inputs):
            if not self._is_first:
                raise RuntimeError(
                    "the graph has more external sources than in its first step; "
                    "create the same ones, in the same order, at every step"
                )
            self._inputs.append(_Input(operator))
        known = self._inputs[self._inputs_seen]
        self._inputs_seen += 1
        if known.batch is not None:
            set_values(operator, [known.batch])
            return
        # DALI links a source to its operator only after this call, so a new one is read later.
        self._unread.append((operator, known))
        set_values(operator, lambda: self._first_batch(known))

    def _first_batch(self, known: _Input) -> list[Any]:
        self._attach_inputs()
        if known.batch is None:
            raise _no_data(known)
        return [known.batch]

    def _attach_inputs(self) -> None:
        for known in self._inputs:
            if known.is_attached or not known.operator.is_linked:
                continue
            if call_source := known.operator.attach_source(self):
                call_source()
            if self._can_give(known):
                known.is_attached = True
                self._advance(known)
        if self._assumed_full and self._rows not in (None, self.max_batch_size):
            raise _StartOver

    def _can_give(self, known: _Input) -> bool:
        repeats = known.operator.repeats_last and known.batch is not None
        return repeats or bool(self._queues[known.operator.name])

    def _advance(self, known: _Input) -> None:
        if queue := self._queues[known.operator.name]:
            known.batch = queue.popleft()
            if known.operator.layout:
                known.batch.set_layout(known.operator.layout)
        if known.batch is None:
            return
        if self._rows not in (None, len(known.batch)):
            raise ValueError(
                f'input "{known.operator.name}" has {len(known.batch)} samples, but another has '
                f"{self._rows}; give every input the same number in one step"
            )
        self._rows = len(known.batch)

    def _on_queue(self, name: str, feed: Feed, use_copy_kernel: bool) -> None:
        self._queues[name].append(owned(feed))


def _is_sample(value: Any) -> bool:
    return array_info(value) is not None and bool(getattr(value, "shape", True))


def _no_data(known: _Input) -> RuntimeError:
    return RuntimeError(
        f'input "{known.operator.name}" has no data for this run; '
        "call feed_input once for each input before each run"
    )
