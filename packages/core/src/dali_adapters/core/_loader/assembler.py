"""Make a step's samples into a batch, without the bad ones."""

import itertools
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._collate.batch import Batch
from .._collate.field import Indices
from .._collate.padding import pad_batch
from .._errors import GraphFailure, Skipped, path_in, sample_error
from .._order.plan import Plan
from .._order.steps import Step
from .._read.job import Failure
from .._source.indexed import Indexed
from .._stats import Timers

if TYPE_CHECKING:
    from .._graph.stage import GraphStage

FILLER = -1
_MOST_SPARES = 1000

Collate = Callable[[Any, Indices], Batch]
Bad = dict[int, Failure]
"""The rows of a step that have failed."""


class Ready(NamedTuple):
    """A finished step."""

    step: Step
    batch: Batch | None
    """None if there is nothing to deliver."""

    indices: NDArray[np.int64]
    """Each row's index in the source, or `FILLER`."""

    skipped: Sequence[Skipped] = ()


@dataclass(eq=False)
class Assembler:
    """Collates, runs the graph and pads. A clean step pays nothing for the handling of bad ones."""

    plan: Plan
    read: Callable[[Step], Callable[[], Any]]
    collate: Collate
    graph: "GraphStage | None"
    pad: Mapping[str, int | None] | None
    max_errors: int
    timers: Timers
    _last_good: tuple[int, Any] | None = None

    def make(self, step: Step) -> Ready:
        """Take a step through all stages."""
        return self.start(step, self.read(step)())()

    def start(self, step: Step, samples: Any) -> Callable[[], Ready]:
        """Collate, and start the graph. The result finishes the batch, on any one thread."""
        if isinstance(samples, list) and Failure in map(type, samples):
            bad = {row: sample for row, sample in enumerate(samples) if type(sample) is Failure}
            return partial(self._salvage, step, samples, bad)
        return partial(self._finish, step, samples, {}, self._attempt(step, samples, {}))

    def _finish(self, step: Step, samples: Any, bad: Bad, attempt: Callable[[], Ready]) -> Ready:
        try:
            return attempt()
        except GraphFailure as failure:
            error = failure.error
        culprits = dict(itertools.islice(self._culprits(step, samples, bad), self.max_errors + 1))
        if not culprits:
            raise error
        return self._salvage(step, samples, bad | culprits)

    def _salvage(self, step: Step, samples: Any, bad: Bad) -> Ready:
        if len(bad) < len(samples) and len(bad) <= self.max_errors:
            return self._finish(step, samples, bad, self._attempt(step, samples, bad))
        skipped = self._skipped(step, bad)
        # A rank that left a batch out would fall out of step with the others.
        if self.plan.schedule.world > 1 and len(skipped) <= self.max_errors:
            return self._filler(step, bad)._replace(step=step, skipped=skipped)
        return Ready(step, None, step.indices[:0], skipped)

    def _attempt(self, step: Step, samples: Any, bad: Bad) -> Callable[[], Ready]:
        """Start on the good rows. Each keeps its place, as that decides its augmentation."""
        sources, indices, keep = step.indices, step.indices.copy(), None
        donor = len(samples) - 1
        if bad or step.share.count != step.share.rows:
            good = [row for row in range(len(samples)) if row not in bad]
            donor = good[-1]
            slots = np.full(step.share.rows, donor)
            slots[good] = good
            indices = np.full(step.share.rows, FILLER, np.int64)
            indices[good] = step.indices[good] if step.share.count else FILLER
            if bad and self.plan.schedule.last_batch != "pad":
                slots, keep = (slots, good) if self.graph else (slots[good], None)
                indices = indices[good]
            sources = step.indices[slots]
            rows = [samples[slot] for slot in slots]
        else:
            rows = samples
        began = time.perf_counter()
        batch = self.collate(rows, sources)
        self.timers.add("collate", time.perf_counter() - began)
        position = self.plan.global_position(step)
        run = self.graph and self.graph.start(batch, step.epoch, position, len(rows))

        def finish() -> Ready:
            result = run(keep) if run else batch
            if self.pad:
                result = pad_batch(result, self.pad, sources if keep is None else sources[keep])
            self._last_good = int(step.indices[donor]), samples[donor]
            return Ready(step, result, indices, self._skipped(step, bad))

        return finish

    def _culprits(self, step: Step, samples: Any, bad: Bad) -> Iterator[tuple[int, Failure]]:
        """The rows that make the graph fail when they run alone."""
        assert self.graph
        position = self.plan.global_position(step)
        for row, sample in enumerate(samples):
            if row not in bad:
                batch = self.collate([sample], step.indices[row : row + 1])
                try:
                    self.graph.start(batch, step.epoch, position + row, 1)(None)
                except GraphFailure as failure:
                    yield row, Failure(failure.error, sample)

    def _filler(self, step: Step, bad: Bad) -> Ready:
        """A batch of filler alone, made from any sample that works."""
        rows = step.share.rows if self.plan.schedule.last_batch == "pad" else 1
        empty = step._replace(share=step.share._replace(count=0, rows=rows))
        for index, sample in self._spares(step):
            try:
                return self._attempt(empty._replace(indices=np.array([index])), [sample], {})()
            except GraphFailure:
                continue
        remedy = "No other sample worked either, so none is skipped."
        raise sample_error(self._describe(step, *next(iter(bad.items()))), remedy)

    def _spares(self, step: Step) -> Iterator[tuple[int, Any]]:
        if self._last_good:
            yield self._last_good
        source = self.plan.source
        entries = step.spares
        if isinstance(source, Indexed):
            entries = [(index, None) for index in range(min(source.length(), _MOST_SPARES))]
        for index, item in entries:
            items = None if step.items is None else [item]
            [sample] = self.read(step._replace(indices=np.array([index]), items=items))()
            if type(sample) is not Failure:
                yield index, sample

    def _skipped(self, step: Step, bad: Bad) -> list[Skipped]:
        # Filler that fails is another rank's sample, and that rank reports it.
        return [
            self._describe(step, row, bad[row]) for row in sorted(bad) if row < step.share.count
        ]

    def _describe(self, step: Step, row: int, failure: Failure) -> Skipped:
        index = int(step.indices[row])
        return Skipped(
            index, self.plan.source.path_of(index) or path_in(failure.item), failure.error
        )
