"""Find a step's bad samples, and deliver what is left of it. A clean step never comes here."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._errors import GraphFailure, Skipped, code_error, path_in, sample_error
from .._order.steps import Step
from .._read.job import Failure
from .._read.reader import Reader, Samples
from .._source.indexed import Indexed
from .._source.stream import Stream
from .assembly import Assembler, Assembly, Ready, take
from .setup import Setup

_MOST_SPARES = 1000
# This many more samples of the batch, and as many from all over the source, are tried on a graph
# that has never worked.
_WITNESSES = 8

Entries = Sequence[tuple[int, Any]]
"""Indices, each with its item if the source is a stream."""

Bad = dict[int, Failure]
"""The rows of a step that have failed."""


def failures_in(samples: Samples) -> Bad:
    """The rows that could not be read."""
    if not isinstance(samples, list) or Failure not in map(type, samples):
        return {}
    return {row: sample for row, sample in enumerate(samples) if type(sample) is Failure}


@dataclass(eq=False)
class Recovery:
    """Runs on the thread that finishes batches."""

    setup: Setup
    reader: Reader
    assembler: Assembler
    _last_good: tuple[int, Samples] | None = None
    _graph_failures: int = 0
    _owed: list[tuple[Step, Bad]] = field(default_factory=list)

    def restart(self, step: Step, samples: Samples, bad: Bad) -> Assembly | None:
        """Start on the other rows, if there are any and the bad ones may be skipped."""
        worth_it = len(bad) < len(samples) and len(bad) <= self.setup.max_errors
        return self.assembler.start(step, samples, bad) if worth_it else None

    def blame(self, step: Step, samples: Samples, bad: Bad, error: Exception) -> Bad:
        """The further rows that made the graph fail with `error`, which is raised if none did."""
        culprits = self._failing_alone(step, samples, bad)
        found = dict(itertools.islice(culprits, self.setup.max_errors + 1))
        if not found:
            raise error
        self._graph_failures += len(found)
        if self._graph_failures > self.setup.max_errors:
            self._acquit_if_none_works(step, found, culprits)
        return found

    def remember(self, step: Step, samples: Samples, bad: Bad) -> None:
        """Keep a sample that has worked, in case a later step needs filler."""
        row = next(row for row in reversed(range(len(samples))) if row not in bad)
        self._last_good = int(step.indices[row]), take(samples, [row])

    def give_up(self, step: Step, bad: Bad) -> Ready:
        """The result of a step that has no batch of its own."""
        skipped = self.skipped(step, bad)
        # A rank that left a batch out would fall out of step with the others.
        if self.setup.order.schedule.world > 1 and len(skipped) <= self.setup.max_errors:
            if filler := self._filler(step):
                return self.after_owed(filler._replace(skipped=skipped))
            if step.share.last or isinstance(self.setup.source, Indexed):
                raise self._nothing_works(step, bad)
            self._owed.append((step._replace(items=(), spares=()), bad))
        return Ready(step, None, step.indices[:0], skipped)

    def after_owed(self, ready: Ready) -> Ready:
        """`ready`, behind filler for the earlier steps of a stream that had no good sample yet."""
        fillers = []
        for step, bad in self._owed:
            if (filler := self._filler(step)) is None:
                raise self._nothing_works(step, bad)
            fillers.append(filler)
        self._owed.clear()
        return ready._replace(earlier=fillers) if fillers else ready

    def skipped(self, step: Step, bad: Bad) -> list[Skipped]:
        """The report on `bad`. Filler that fails is another rank's sample, and reported there."""
        rows = (row for row in sorted(bad) if row < step.share.count)
        return [self._describe(step, row, bad[row]) for row in rows]

    def _failing_alone(
        self, step: Step, samples: Samples, bad: Bad
    ) -> Iterator[tuple[int, Failure]]:
        graph = self.assembler.graph
        assert graph
        for row in range(len(samples)):
            if row not in bad:
                batch = self.setup.collate(take(samples, [row]), step.indices[row : row + 1])
                try:
                    graph.finish(graph.start(batch, step.epoch, step.position + row, 1))
                except GraphFailure as failure:
                    sample = samples[row] if isinstance(samples, list) else None
                    yield row, Failure(failure.error, sample)

    def _acquit_if_none_works(
        self, step: Step, found: Bad, rest: Iterator[tuple[int, Failure]]
    ) -> None:
        """The epoch is about to fail. Blame the code, unless the graph works on some sample."""
        graph = self.assembler.graph
        assert graph
        failed = {int(step.indices[row]) for row in found}
        others = (
            index
            for index, spare in self._read(step, _spread(self.setup.source, step, _WITNESSES))
            for _ in self._failing_alone(step._replace(indices=np.array([index])), spare, {})
        )
        neighbours = (int(step.indices[row]) for row, _ in itertools.islice(rest, _WITNESSES))
        witnesses = itertools.chain(neighbours, others)
        while not graph.has_worked and (index := next(witnesses, None)) is not None:
            failed.add(index)
        if len(failed) > 1 and not graph.has_worked:
            raise code_error(self._describe(step, *next(iter(found.items()))), len(failed))

    def _filler(self, step: Step) -> Ready | None:
        """A batch of filler alone, made from any sample that works."""
        rows = step.share.rows if self.setup.order.schedule.last_batch == "pad" else 1
        empty = step._replace(share=step.share._replace(count=0, rows=rows))
        for index, spare in self._spares(step):
            try:
                assembly = self.assembler.start(empty._replace(indices=np.array([index])), spare)
                ready = self.assembler.finish(assembly)
            except GraphFailure:
                continue
            self._last_good = index, spare
            return ready._replace(step=step)
        return None

    def _nothing_works(self, step: Step, bad: Bad) -> Exception:
        remedy = "No other sample worked either, so none is skipped."
        return sample_error(self._describe(step, *next(iter(bad.items()))), remedy)

    def _spares(self, step: Step) -> Iterator[tuple[int, Samples]]:
        if self._last_good:
            yield self._last_good
        yield from self._read(step, _spread(self.setup.source, step, _MOST_SPARES))

    def _read(self, step: Step, entries: Entries) -> Iterator[tuple[int, Samples]]:
        """Each of these samples that can be read, by itself."""
        for index, item in entries:
            items = None if step.items is None else [item]
            spare = self.reader.start(step._replace(indices=np.array([index]), items=items))
            if not failures_in(samples := spare.result()):
                yield index, samples

    def _describe(self, step: Step, row: int, failure: Failure) -> Skipped:
        index = int(step.indices[row])
        path = self.setup.source.path_of(index, step.epoch) or path_in(failure.item)
        return Skipped(index, path, failure.error)


def _spread(source: Indexed | Stream, step: Step, count: int) -> Entries:
    if not isinstance(source, Indexed):
        return step.spares[:count]
    indices = np.unique(np.linspace(0, source.length() - 1, count, dtype=np.int64))
    return [(index, None) for index in indices.tolist()]
