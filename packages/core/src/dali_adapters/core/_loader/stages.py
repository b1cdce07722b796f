"""The way of one batch, from its step to the point where it is ready for the caller.

=========  ==========  ==========  ================================================================
Stage      Takes       Gives       Thread
=========  ==========  ==========  ================================================================
`read`     `Step`      `Reading`   The caller's, or a stream's own. The readers do the work.
`collate`  `Reading`   `Collated`  The collating thread. It starts the graph's decoders.
`finish`   `Collated`  `Ready`     The finishing thread, which drives DALI; with no graph, the same.
=========  ==========  ==========  ================================================================

While `finish` waits for DALI, the later batches that are collated and decoded are in flight too.
`engine` puts the stages on those threads, and `delivery` hands the result to the framework.
"""

from dataclasses import dataclass
from typing import NamedTuple

from .._errors import GraphFailure
from .._order.steps import Step
from .._read.reader import Reader, Samples
from .._threads import Pending
from .assembly import Assembler, Assembly, Ready
from .recovery import Bad, Recovery, failures_in


class Reading(NamedTuple):
    """A step whose samples are being read."""

    step: Step
    samples: Pending[Samples]


class Collated(NamedTuple):
    """A step whose good samples have been collated. All are kept, in case the graph fails."""

    step: Step
    samples: Samples
    bad: Bad
    assembly: Assembly | None
    """None if too many samples are bad."""


@dataclass(frozen=True)
class Stages:
    """The stages of one epoch. They own no threads."""

    reader: Reader
    assembler: Assembler
    recovery: Recovery

    def read(self, step: Step) -> Reading:
        """Start to look the items up and to apply `read`."""
        return Reading(step, self.reader.start(step))

    def collate(self, reading: Reading) -> Collated:
        """Wait for the samples, collate them, and start the graph."""
        step, samples = reading.step, reading.samples.result()
        bad, assembler = failures_in(samples), self.assembler
        assembly = (
            self.recovery.restart(step, samples, bad) if bad else assembler.start(step, samples)
        )
        if assembler.graph and assembly and assembly.run:
            assembler.graph.enqueue(assembly.run)
        return Collated(step, samples, bad, assembly)

    def finish(self, collated: Collated) -> Ready:
        """Wait for the graph, and pad. If the graph fails, try again without the rows to blame."""
        step, samples, bad, assembly = collated
        while assembly:
            try:
                ready = self.assembler.finish(assembly)
            except GraphFailure as failure:
                error = failure.error
            else:
                if self.assembler.setup.order.schedule.world > 1:
                    self.recovery.remember(step, samples, bad)
                    ready = self.recovery.after_owed(ready)
                return ready._replace(skipped=self.recovery.skipped(step, bad)) if bad else ready
            bad = bad | self.recovery.blame(step, samples, bad, error)
            assembly = self.recovery.restart(step, samples, bad)
        return self.recovery.give_up(step, bad)
