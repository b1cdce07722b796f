"""An order that the user gives as whole batches. Its cursor counts those, and not samples."""

import heapq
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._source.epochs import EpochSetter
from .._source.indexed import Indexed
from .._source.libraries import sampler_of
from .._source.passes import Passes, known_length
from .buckets import Buckets
from .contract import Order
from .sampler import checked_index
from .schedule import Share
from .state import Cursor, Identity
from .steps import Step

USUAL_ROWS = 16
"""Stands in for `batch_size` where queues and pipelines are first sized."""


class BatchSampler:
    """Lists of indices, or a function from the epoch to them. It lasts as a loader does."""

    def __init__(self, given: Any) -> None:
        self.given = given
        self.passes = Passes(given, "`batches` argument")
        self.epochs = EpochSetter(given) or EpochSetter(sampler_of(given))


@dataclass(frozen=True)
class Batched(Order):
    """``batches=``: a step takes one batch for each rank, or fewer, which it splits."""

    source: Indexed
    batches: BatchSampler

    def steps(self, start: Cursor) -> Iterator[Step]:
        self.batches.epochs.announce(start.epoch)
        made = self.batches.passes.iterable(start.epoch)
        count = known_length(made)
        batches = map(_checked_batch, self.batches.passes.open(made))
        # Samplers seed themselves from a global generator when first advanced. That must happen
        # now, or it would race with the training step.
        head = list(itertools.islice(batches, 1))
        steps = self._steps(start, itertools.chain(head, batches), self.source.length())
        total = None if count is None else self._step_count(count)
        return (step._replace(epoch_steps=total) for step in steps)

    def step_count(self, start: Cursor) -> int:
        if (count := known_length(self.batches.passes.iterable(start.epoch))) is None:
            raise TypeError("this loader has no len(), as its `batches` have none")
        return self._step_count(count - start.position)

    def identity(self) -> Identity:
        given, ranks = self.batches.given, self.schedule.world if self.schedule.presharded else 1
        batches = given.identity() if isinstance(given, Buckets) else {"batches": "given"}
        facts = {**batches, **self.source.identity()}
        return Identity(self.seed, self.source.length(), False, ranks, facts)

    def _step_count(self, batches: int) -> int:
        return replace(self.schedule, batch_size=1).step_count(batches)

    def _steps(
        self, start: Cursor, batches: Iterator[Sequence[int]], length: int
    ) -> Iterator[Step]:
        schedule, ranks = self.schedule, self.schedule.takers
        done, first, sizes_seen = 0, 0, set()
        for size in map(len, itertools.islice(batches, start.position)):
            done, first = done + 1, first + size
            sizes_seen.add(size)
        if done < start.position:
            raise ValueError(
                f"the state continues after batch {start.position} of epoch {start.epoch}, but "
                f"this epoch has only {done}; resume with the `batches` that it was saved with"
            )
        fewest = ranks if schedule.last_batch == "drop" else 1
        ahead: list[Sequence[int]] = []
        while True:
            ahead.extend(itertools.islice(batches, 2 * ranks - len(ahead)))
            if len(ahead) < fewest:
                return
            sizes = list(map(len, ahead))
            full = max(*sizes_seen, *sizes, 0)
            # Filler can only come last among the ranks' rows if all batches but one are full.
            even = (
                schedule.even and ranks == schedule.world and {*sizes_seen, *sizes[:-1]} <= {full}
            )
            borrows = schedule.last_batch == "partial" and not even
            taken = _step_batches(sizes, ranks) if borrows else ranks
            sizes, last = sizes[:taken], len(ahead) - taken < fewest
            number, offset, count = _pieces(sizes, ranks, split=not even)[schedule.rank % ranks]
            rows = sizes[0] if even else max(count, 1)
            sizes_seen.update(sizes[:-1] if last else sizes)
            if schedule.last_batch == "pad":
                # The last batch is short if all the others have one size, and that is larger.
                rows = max({sizes[number], *sizes_seen}) if len(sizes_seen) == 1 else sizes[number]
            done += len(sizes)
            share = Share(first + sum(sizes[:number]) + offset, count, rows, done, last)
            share = share._replace(remainder=sum(sizes) % (full * ranks)) if even else share
            indices = _checked_indices(ahead[number], length)[offset : offset + max(count, 1)]
            yield Step(start.epoch, share, schedule.global_position(share), indices)
            ahead, first = ahead[taken:], first + sum(sizes)


def _step_batches(sizes: list[int], ranks: int) -> int:
    """How many of the next two steps' batches the first takes, so that no rank goes without."""
    if len(sizes) > ranks:
        for taken in range(ranks, 0, -1):
            if min(sum(sizes[:taken]), sum(sizes[taken:])) >= ranks:
                return taken
    return ranks


def _pieces(sizes: list[int], ranks: int, *, split: bool) -> list[tuple[int, int, int]]:
    """For each rank, a batch, and the offset and size of its piece. An empty one needs filler."""
    cuts = [1] * len(sizes)
    largest = sorted((-float(size), number) for number, size in enumerate(sizes))
    for _ in range(min(ranks, sum(sizes)) - len(sizes) if split else 0):
        number = largest[0][1]
        cuts[number] += 1
        heapq.heapreplace(largest, (-sizes[number] / cuts[number], number))
    pieces = []
    for number, (size, count) in enumerate(zip(sizes, cuts, strict=True)):
        bounds = [-(-size * cut // count) for cut in range(count + 1)]
        pieces += [(number, start, stop - start) for start, stop in itertools.pairwise(bounds)]
    return pieces + [(len(sizes) - 1, sizes[-1] - 1, 0)] * (ranks - len(pieces))


def _checked_batch(batch: Any) -> Sequence[int]:
    """A copy, as a sampler may refill one list."""
    indices = batch.tolist() if hasattr(batch, "tolist") else batch
    if not isinstance(indices, (list, tuple, range)):
        raise TypeError(
            f"`batches` gave {batch!r}; each batch must be a list of indices. For single indices, "
            "pass `sampler` and `batch_size`"
        )
    if not indices:
        raise ValueError("`batches` gave an empty batch; each needs at least one index")
    return indices[:]


def _checked_indices(batch: Sequence[int], length: int) -> NDArray[np.int64]:
    if set(map(type, batch)) != {int} or min(batch) < 0 or max(batch) >= length:
        batch = [checked_index(index, length, "a batch of `batches`") for index in batch]
    return np.array(batch, np.int64)
