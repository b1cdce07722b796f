"""What a loader tells its user, each thing once."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Literal

from .._arrays.registry import imported_adapters
from .._read.randomness import GlobalGenerators
from .._stats import Timers

logger = logging.getLogger("dali_adapters")

# One thread's indexing is the bottleneck when, over at least this long, it is busy and the loop
# waits for these shares of the time. Below the cost per sample, processes would not be faster.
_JUDGED_SECONDS = 0.2
_BUSY_SHARE = 0.8
_WAITING_SHARE = 0.25
_WORTH_A_PROCESS_SECONDS = 200e-6

_MESSAGES = {
    "no step": (
        'last_batch="drop" leaves no batch, as the source is smaller than one step; lower '
        'batch_size, or use last_batch="partial"'
    ),
    "filler": (
        "there are too few samples to give every rank one in each step, so this rank gets a "
        "filler row; pass with_info=True and leave out the rows where info.mask is false"
    ),
    "sharding": (
        "the loader divides this {} among the ranks, so it must give all samples, in the same "
        "order, on every rank. If it does, pass shard=(rank, world) to say so; if it already "
        "gives only this rank's share, pass shard=(0, 1)"
    ),
    "serial": (
        "the loop is waiting for the one thread that indexes this {}, which is not known to be "
        "thread-safe. Pass processes=True; or, if several threads may index it at once, set "
        "thread_safe = True on it"
    ),
    "threads": (
        "the source, `read` or `collate` drew from a global generator ({}) on a thread, so its "
        "numbers depend on timing and a resumed run will not repeat them. Give `read` a "
        "parameter named rng and draw from that; or pass processes=True, which seeds the global "
        "generators for each sample that is read"
    ),
    "graph": (
        "`graph` drew from a global generator ({}), but it is called only once, so all samples "
        "get the same numbers. Use the operators of fn.random there, or move the transform to "
        "`read` or `after`"
    ),
    "transform": (
        "`graph` called {}, which passes DataNodes through unchanged, so it does nothing there. "
        "Move it to `read` or `after`, or use the operators of `vision` and fn"
    ),
    "function": (
        "a Python function in `graph` drew from a global generator ({}), so a resumed run will not "
        "repeat its numbers. Pass it the result of an operator of fn.random, or move it to `read` "
        "or `after` and give that a parameter named rng"
    ),
}


class DrawWatch:
    """Looks for draws from global generators, and idle transforms, in a loader's first batch.

    Only then is the caller sure to be waiting, and so not to be drawing itself.
    """

    def __init__(self) -> None:
        self.found: tuple[str, str] | None = None
        self._generators: GlobalGenerators | None = None
        self._done = self._has_run = False

    def begin(self) -> None:
        """Work on an epoch's first batch begins."""
        self._generators = None if self._done else GlobalGenerators()

    def check(self, suspect: Literal["threads", "graph"] | None) -> None:
        """Blame any draws so far on `suspect`; or with None, excuse them."""
        if (generators := self._generators) and not self.found:
            drawn = generators.drawn()
            self.found = (suspect, ", ".join(drawn)) if suspect and drawn else None
            self._generators = GlobalGenerators() if drawn else generators

    @contextmanager
    def tracing(self) -> Iterator[None]:
        """The scope in which the graph function may be called."""
        transforms: list[str] = []
        with ExitStack() as watching:
            for adapter in imported_adapters() if self._generators else ():
                watching.enter_context(adapter.watch_transforms(transforms.append))
            yield
        self.check("graph")
        if transforms:
            self.found = "transform", transforms[0]

    @contextmanager
    def running(self, *, calls_python: bool) -> Iterator[None]:
        """The scope in which DALI runs a batch."""
        generators = GlobalGenerators() if calls_python and not self._has_run else None
        self._has_run = True
        yield
        if generators and not self.found and (drawn := generators.drawn()):
            self.found = "function", ", ".join(drawn)

    def end(self) -> None:
        """The first batch has been collated, and the graph traced."""
        self._generators, self._done = None, True


class Notices:
    """Warnings and notes, on the caller's thread."""

    def __init__(self) -> None:
        self._said: set[str] = set()
        self._after_first_batch: tuple[float, float, float, int] | None = None

    def warn(self, topic: str, *details: object) -> None:
        """Warn at the line that asked for a batch."""
        if self._is_new(topic):
            warnings.warn(_MESSAGES[topic].format(*details), stacklevel=3)

    def log(self, message: str) -> None:
        """Note something that needs no action."""
        if self._is_new(message):
            logger.info(message)

    def waits_for_indexing(self, timers: Timers) -> bool:
        """Whether one thread's indexing holds the loop up. Start-up does not count."""
        now = timers.seconds, timers.serial, timers.waited, timers.samples
        then = self._after_first_batch = self._after_first_batch or now
        seconds, serial, waited, samples = (a - b for a, b in zip(now, then, strict=True))
        return (
            seconds >= _JUDGED_SECONDS
            and serial >= max(_BUSY_SHARE * seconds, _WORTH_A_PROCESS_SECONDS * samples)
            and waited >= _WAITING_SHARE * seconds
        )

    def _is_new(self, topic: str) -> bool:
        new = topic not in self._said
        self._said.add(topic)
        return new
