"""Make a step's good samples into a batch."""

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._collate.batch import Batch
from .._collate.handoff import staged_batch
from .._collate.padding import shape_batch
from .._errors import Skipped
from .._order.steps import Step
from .._read.reader import Samples
from .setup import Setup

if TYPE_CHECKING:
    from .._dali.graph.stage import GraphRun, GraphStage

FILLER = -1


class Ready(NamedTuple):
    """A finished step."""

    step: Step
    batch: Batch | None
    """None if there is nothing to deliver."""

    indices: NDArray[np.int64]
    """Each row's index in the source, or `FILLER`."""

    skipped: Sequence[Skipped] = ()
    earlier: Sequence["Ready"] = ()
    """Filler for steps before this one, at which no good sample was at hand."""


class Layout(NamedTuple):
    """Which sample goes into which row."""

    slots: NDArray[np.int64] | None
    """For each row that is collated, its place among the step's samples. None takes them all."""

    keep: list[int] | None
    """The rows that the graph's result keeps. None keeps them all."""

    indices: NDArray[np.int64]
    """As in `Ready`."""


class Assembly(NamedTuple):
    """A batch that has been collated, and that the graph has started on."""

    step: Step
    layout: Layout
    batch: Batch
    run: "GraphRun | None"


@dataclass(frozen=True)
class Assembler:
    """Collates, runs the graph and pads."""

    setup: Setup
    graph: "GraphStage | None"

    def start(self, step: Step, samples: Samples, bad: Collection[int] = ()) -> Assembly:
        """Collate all but the `bad` rows, and start the graph."""
        setup, layout = self.setup, self._layout(step, bad)
        sources = step.indices
        if layout.slots is not None:
            samples, sources = take(samples, layout.slots), sources[layout.slots]
        began = time.perf_counter()
        batch = setup.collate(samples, sources)
        setup.timers.add("collate", time.perf_counter() - began)
        setup.draws.check("threads" if setup.readers else None)
        run = None
        if self.graph:
            with setup.draws.tracing():
                run = self.graph.start(batch, step.epoch, step.position, len(samples))
        setup.draws.end()
        return Assembly(step, layout, batch, run)

    def finish(self, assembly: Assembly) -> Ready:
        """Wait for the graph, pad, and stage. Raises `GraphFailure` if a sample is to blame."""
        step, (slots, keep, indices), batch, run = assembly
        if self.graph and run:
            task = run.trace.task
            with self.setup.draws.running(calls_python=bool(task and task.calls_python)):
                batch = self.graph.finish(run, keep)
        if self.setup.pad or self.setup.ragged:
            sources = step.indices if slots is None else step.indices[slots]
            kept = sources if keep is None else sources[keep]
            batch = shape_batch(batch, self.setup.pad, self.setup.ragged, kept)
        if self.setup.gpu is not None:
            began = time.perf_counter()
            batch = staged_batch(batch, self.setup.adapter, self.setup.gpu)
            self.setup.timers.add("collate", time.perf_counter() - began)
        return Ready(step, batch, indices)

    def _layout(self, step: Step, bad: Collection[int]) -> Layout:
        """In the graph each good row keeps its place, as that decides its augmentation."""
        if not bad and step.share.count == step.share.rows:
            return Layout(None, None, step.indices.copy())
        good = [row for row in range(len(step.indices)) if row not in bad]
        slots = np.full(step.share.rows, good[-1])
        slots[good] = good
        indices = np.full(step.share.rows, FILLER, np.int64)
        indices[good] = step.indices[good] if step.share.count else FILLER
        if not bad or self.setup.order.schedule.last_batch == "pad":
            return Layout(slots, None, indices)
        if self.graph:
            return Layout(slots, good, indices[good])
        return Layout(slots[good], None, indices[good])


def take(samples: Samples, rows: Sequence[int] | NDArray[np.int64]) -> Samples:
    """Some rows of a step's samples."""
    return [samples[row] for row in rows] if isinstance(samples, list) else samples.take(rows)
