"""A graph that is defined once, and the tasks that compute parts of it."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from nvidia.dali import fn
from nvidia.dali.data_node import DataNode

from ..._keys import derive_key
from .. import internals
from ..internals.pipelines import Feed
from .functions import stoppable

_ROWS = "rows"


class Span(NamedTuple):
    """Where some consecutive samples stand, which is all that their randomness depends on."""

    seed: int
    epoch: int
    position: int
    rows: int

    def part(self, rows: range) -> "Span":
        """The span of some of these samples."""
        return self._replace(position=self.position + rows.start, rows=len(rows))


class Program:
    """DALI operators with named inputs. Each random operator gets its state as one more input."""

    def __init__(
        self, batch_size: int, gpu: int | None, numbers: Iterable[int] | None = None
    ) -> None:
        self.operators: list[internals.operators.LiveOperator] = []
        self.batch_size = batch_size
        self.gpu = gpu
        self.definition = internals.pipelines.QuietPipeline(
            batch_size, num_threads=1, device_id=gpu
        )
        self._draws: dict[str, tuple[str, int]] = {}
        self._numbers = itertools.count() if numbers is None else iter(numbers)
        with self.defining():
            self._rows = fn.external_source(name=_ROWS, no_copy=True)

    @contextmanager
    def defining(self, node_class: type | None = None) -> Iterator[None]:
        """The scope in which operators join this program."""
        interception = internals.interception.Interception(
            self.gpu is None,
            self._random_state,
            node_class,
            self.operators.append,
            python_on_cpu=True,
            wrap_function=stoppable,
        )
        with self.definition, internals.interception.intercept(self.definition, interception):
            yield

    def reserve(self, operators: int) -> list[int]:
        """Numbers for random operators that run in another program, but draw as if here."""
        return list(itertools.islice(self._numbers, operators))

    def _random_state(self, seed: int | None) -> DataNode:
        name = f"random state {len(self._draws)}"
        # Operators that the user gave one seed draw the same numbers, as in stock DALI.
        self._draws[name] = ("operator", next(self._numbers)) if seed is None else ("seed", seed)
        return fn.external_source(name=name, no_copy=True)

    def implied_inputs(self, span: Span) -> dict[str, NDArray[Any]]:
        """The inputs that follow from `span` alone."""
        positions = np.arange(span.position, span.position + span.rows, dtype=np.uint64)
        inputs: dict[str, NDArray[Any]] = {_ROWS: positions}
        for name, draw in self._draws.items():
            key = derive_key(span.seed, span.epoch, *draw)
            inputs[name] = internals.operators.random_states(key, positions)
        return inputs

    def computing(self, outputs: Sequence[DataNode], *, side_effects: bool = True) -> "Task":
        """The part of the program that `outputs` need."""
        sinks = internals.graphs.sinks(self.definition) if side_effects else []
        nodes = list(outputs)
        needed = internals.graphs.operator_names(nodes + sinks)
        # DALI takes the size of a short batch from an input, and builds no graph without an output.
        if not (nodes and any(op.is_source and op.name in needed for op in self.operators)):
            nodes.append(self._rows)
            needed.add(_ROWS)
        sources = (op for op in self.operators if op.is_source and op.name in needed)
        # DALI takes every Python function for a side effect.
        has_functions = bool(internals.graphs.sinks(self.definition))
        calls_python = has_functions or not all(source.is_fed for source in sources)
        return Task(self, nodes, sinks, needed, calls_python)


@dataclass(frozen=True, eq=False)
class Task:
    """Some outputs of a program."""

    program: Program
    nodes: list[DataNode]
    sinks: list[DataNode]
    operators: set[str]
    calls_python: bool
    """Whether it may call the user's code, in a Python function or an external source."""

    def inputs(self, given: Mapping[str, Feed], span: Span) -> dict[str, Feed]:
        """What a run must be fed, out of `given` and what follows from `span`."""
        inputs = {**given, **self.program.implied_inputs(span)}
        return {name: data for name, data in inputs.items() if name in self.operators}
