"""Call the user's graph function, and record where each field of its result comes from."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, NoReturn

from nvidia.dali import fn, types
from nvidia.dali.data_node import DataNode

from ..._arrays.structure import Structure, describe
from ..._collate.batch import Batch
from .. import internals
from .host import HostStep, HostWork, Result
from .inputs import enters_graph, has_image_objects, layout_of
from .program import Program, Task

current_tracer: ContextVar["Tracer | None"] = ContextVar("current_tracer", default=None)


class Handle:
    """Stands in the graph for a field that DALI cannot hold. It can be moved or dropped."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __repr__(self) -> str:
        return (
            f"<{describe(self._name)}, which holds no arrays and so can only be moved or dropped>"
        )

    def _refuse(self, *_: object) -> NoReturn:
        raise TypeError(
            f"{describe(self._name)} holds neither arrays nor bytes, so `graph` can only move or "
            "drop it; work on it in `read` or `after`"
        )

    # Each of these would give one answer for all samples, without a word.
    __bool__ = __eq__ = __ne__ = __str__ = __format__ = __add__ = __getitem__ = _refuse
    __hash__ = object.__hash__


class Route(NamedTuple):
    """Where a field of the result comes from."""

    kind: Literal["host", "output", "constant"]
    value: Any
    """The number of a host value or of an output, or the constant."""


@dataclass(frozen=True)
class Trace:
    """A traced graph. Its host values are the batch's columns, and then the results of `host`."""

    structure: Structure
    routes: list[Route]
    host: HostWork
    inputs: list[str]
    """The name under which each host value would enter DALI."""

    task: Task | None
    """What is left for DALI to do."""


class Tracer:
    """The state of one call of the graph function."""

    def __init__(self, program: Program, batch: Batch) -> None:
        self.program = program
        self.inputs: list[str] = []
        self.host = HostWork()
        self._batch = batch
        self._values: list[DataNode | Handle] = []

    def is_on_host(self, node: object) -> bool:
        """Whether `node` is a column, or the result of a host step."""
        return any(value is node for value in self._values)

    def number_of(self, node: object) -> int:
        """The number of the host value that `node` is."""
        return next(number for number, value in enumerate(self._values) if value is node)

    def holds_image_objects(self, node: object) -> bool:
        """Whether `node` is a column whose images hold more than DALI could take of them."""
        columns = zip(self._values, self._batch.columns, strict=False)
        return any(value is node and has_image_objects(column) for value, column in columns)

    def add_result(self, step: HostStep, result: Result) -> DataNode:
        """The node for the next result of a step, which runs before the graph does."""
        self.host.add(len(self._values), step, result)
        return self._input(**result.description)

    def trace(
        self,
        function: Callable[[Any], Any],
        on_host: Collection[str],
        node_class: type | None = None,
    ) -> Trace:
        """Call `function`. The result's fields named in `on_host` are not left on the GPU."""
        with self.program.defining(node_class), _as_current(self):
            for name, column in zip(self._batch.structure.names, self._batch.columns, strict=True):
                self._input(layout=layout_of(column))
                if not enters_graph(column):
                    self._values[-1] = Handle(name)
            result = function(self._batch.structure.build(self._values))
            if result is None:
                raise TypeError("`graph` returned None; return the sample, or a new structure")
            structure = Structure(result, lists=True)
            outputs: list[DataNode] = []
            routes = [
                self._route(leaf, outputs, to_host=name in on_host)
                for name, leaf in zip(structure.names, structure.leaves(result), strict=True)
            ]
        task = self.program.computing(outputs)
        needed = task if outputs or task.sinks else None
        return Trace(structure, routes, self.host, self.inputs, needed)

    def _input(self, **description: Any) -> DataNode:
        self.inputs.append(f"value {len(self.inputs)}")
        self._values.append(fn.external_source(name=self.inputs[-1], no_copy=True, **description))
        return self._values[-1]

    def _route(self, leaf: Any, outputs: list[DataNode], *, to_host: bool) -> Route:
        if self.is_on_host(leaf):
            return Route("host", self.number_of(leaf))
        if isinstance(leaf, types.ScalarConstant):
            leaf = internals.graphs.scalar_node(leaf)
        if not isinstance(leaf, DataNode):
            return Route("constant", leaf)
        outputs.append(leaf.cpu() if to_host and leaf.device == "gpu" else leaf)
        return Route("output", len(outputs) - 1)


@contextmanager
def _as_current(tracer: Tracer) -> Iterator[None]:
    token = current_tracer.set(tracer)
    try:
        yield
    finally:
        current_tracer.reset(token)


def with_conditionals_if_needed(
    attempt: Callable[[Program, Callable[[Any], Any]], Trace],
    function: Callable[[Any], Any],
    batch_size: int,
    gpu: int | None,
) -> Trace:
    """Trace `function` as it is; or, if it branches on a DataNode, with its branches converted."""
    try:
        return attempt(Program(batch_size, gpu), function)
    except (TypeError, ValueError, RuntimeError) as error:
        if not internals.graphs.needs_conditionals(error):
            raise
    program = Program(batch_size, gpu)
    try:
        return attempt(program, internals.graphs.with_conditionals(program.definition, function))
    except TypeError as error:
        if internals.graphs.needs_conditionals(error):
            raise TypeError(
                "`graph` takes a node for true or false where DALI cannot branch. Use `if` "
                "statements, and not `while` or `a if c else b`, in a function that is defined "
                "with `def` in a file or a notebook, as DALI reads its source"
            ) from error
        if f"{Handle.__module__}.{Handle.__name__}" not in str(error):
            raise
        raise TypeError(
            "a branch of `graph` sets or returns a field that holds no arrays; assign only nodes "
            "inside a branch, and build the sample after it"
        ) from error
