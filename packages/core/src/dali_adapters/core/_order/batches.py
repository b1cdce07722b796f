"""An order that the user gives as whole batches. Its cursor counts those, and not samples."""

import heapq
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._source.indexed import Indexed
from .._source.passes import known_length
from .buckets import Buckets
from .contract import Order
from .sampler import Sampler, checked_index
from .schedule import Share
from .state import Cursor, Identity
from .steps import Step

USUAL_ROWS = 16
"""Stands in for `batch_size` where queues and pipelines are first sized."""


@dataclass
class _Delivered:
    """The batches of an epoch so far, on all ranks."""

    batches: int = 0
    samples: int = 0
    sizes: set[int] = field(default_factory=set)

    def add(self, sizes: Iterable[int]) -> None:
        for size in sizes:
            self.batches, self.samples = self.batches + 1, self.samples + size
            self.sizes.add(size)


class _Piece(NamedTuple):
    """One rank's samples among a step's batches. With none, it borrows one as filler."""

    batch: int
    offset: int
    size: int


@dataclass(frozen=True)
class Batched(Order):
    """``batches=``: a step takes one batch for each rank, or fewer, which it splits."""

    source: Indexed
    batches: Sampler

    def steps(self, start: Cursor) -> Iterator[Step]:
        batches, count = self.batches.begin(start.epoch, divided=self.schedule.takers > 1)
        steps = self._steps(start, map(_checked_batch, batches), self.source.length())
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
        delivered = _Delivered()
        delivered.add(map(len, itertools.islice(batches, start.position)))
        if delivered.batches < start.position:
            raise ValueError(
                f"the state continues after batch {start.position} of epoch {start.epoch}, but "
                f"this epoch has only {delivered.batches}; resume with the same `batches`"
            )
        ahead: list[Sequence[int]] = []
        while True:
            ahead.extend(itertools.islice(batches, 2 * self.schedule.takers - len(ahead)))
            sizes = list(map(len, ahead))
            if not self._step_count(len(sizes)):
                return
            share, piece = self._share(delivered, sizes)
            indices = _checked_indices(ahead[piece.batch], length)[piece.offset :]
            position = self.schedule.global_position(share)
            yield Step(start.epoch, share, position, indices[: max(share.count, 1)])
            taken = share.end - delivered.batches
            delivered.add(sizes[:taken])
            del ahead[:taken]

    def _share(self, delivered: _Delivered, ahead: list[int]) -> tuple[Share, _Piece]:
        """This rank's part of the next step, given the sizes of up to two steps' batches."""
        schedule, ranks = self.schedule, self.schedule.takers
        full = max(*delivered.sizes, *ahead, 0)
        is_regular = {*delivered.sizes, *ahead[:-1]} <= {full}
        # Filler can only come last among the ranks' rows if all batches but the last are full.
        even = schedule.even and ranks == schedule.world and is_regular
        borrows = schedule.last_batch == "partial" and not even
        sizes = ahead[: _step_batches(ahead, ranks) if borrows else ranks]
        piece = _pieces(sizes, ranks, split=not even)[schedule.rank % ranks]
        if schedule.last_batch == "pad":
            rows = full if is_regular else sizes[piece.batch]
        else:
            rows = sizes[0] if even else max(piece.size, 1)
        share = Share(
            first=delivered.samples + sum(sizes[: piece.batch]) + piece.offset,
            count=piece.size,
            rows=rows,
            end=delivered.batches + len(sizes),
            last=not self._step_count(len(ahead) - len(sizes)),
            remainder=sum(sizes) % (full * ranks) if even else 0,
        )
        return share, piece


def _step_batches(sizes: list[int], ranks: int) -> int:
    """How many of the next two steps' batches the first takes, so that no rank goes without."""
    if len(sizes) > ranks:
        for taken in range(ranks, 0, -1):
            if min(sum(sizes[:taken]), sum(sizes[taken:])) >= ranks:
                return taken
    return ranks


def _pieces(sizes: list[int], ranks: int, *, split: bool) -> list[_Piece]:
    """A piece for each rank. The batch whose pieces are largest is the next to be cut."""
    cuts = [1] * len(sizes)
    largest = sorted((-float(size), number) for number, size in enumerate(sizes))
    for _ in range(min(ranks, sum(sizes)) - len(sizes) if split else 0):
        number = largest[0][1]
        cuts[number] += 1
        heapq.heapreplace(largest, (-sizes[number] / cuts[number], number))
    pieces = []
    for number, (size, count) in enumerate(zip(sizes, cuts, strict=True)):
        bounds = [-(-size * cut // count) for cut in range(count + 1)]
        pieces += [_Piece(number, at, stop - at) for at, stop in itertools.pairwise(bounds)]
    return pieces + [_Piece(len(sizes) - 1, sizes[-1] - 1, 0)] * (ranks - len(pieces))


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
