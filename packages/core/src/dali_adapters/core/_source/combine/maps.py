"""Which item of which part stands at an index. Saved states depend on these results."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._keys import derive_key
from ..._permutation import shuffled

Indices = NDArray[np.int64]

# A mix takes a part's samples in runs of neighbours, which `Blocks` can fetch together. A small
# part has shorter runs, so that a share of it is still spread over all of it.
_LONGEST_RUN = 32
_FEWEST_RUNS = 128


class Found(NamedTuple):
    """Those of some indices that lead to one part."""

    part: int
    places: NDArray[np.intp]
    """Where they stand among the indices that were asked for."""

    indices: Indices
    """Their indices in the part."""

    epochs: Indices | int
    """The part's epoch, for each of them or for all."""


class IndexMap(ABC):
    """A pure function from the epoch and an index to an item of a part."""

    name: ClassVar[str]
    varies: ClassVar[bool] = False
    """Whether it depends on the epoch."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def find(self, indices: Indices, epoch: int) -> Iterator[Found]:
        """Where `indices` lead. There is at least one, and all are in range."""

    def identity(self) -> dict[str, Any]:
        """JSON-safe facts that a saved state must agree with."""
        return {}


class Chain(IndexMap):
    """One part after another."""

    name = "concatenation"

    def __init__(self, lengths: Sequence[int]) -> None:
        self._starts = np.cumsum([0, *lengths], dtype=np.int64)

    def __len__(self) -> int:
        return int(self._starts[-1])

    def find(self, indices: Indices, epoch: int) -> Iterator[Found]:
        for part, places in groups(np.searchsorted(self._starts, indices, "right") - 1):
            yield Found(part, places, indices[places] - self._starts[part], epoch)


@dataclass(frozen=True, eq=False)
class Picks(IndexMap):
    """Given items of one part."""

    picks: range | Indices

    name = "subset"

    def __len__(self) -> int:
        return len(self.picks)

    def find(self, indices: Indices, epoch: int) -> Iterator[Found]:
        picks = self.picks
        picked = picks.start + picks.step * indices if isinstance(picks, range) else picks[indices]
        yield Found(0, np.arange(len(indices)), picked, epoch)


@dataclass(frozen=True)
class RandomPicks(IndexMap):
    """The items from `start` to `stop` in a permutation of one part, which has `whole` of them."""

    start: int
    stop: int
    whole: int
    seed: int

    name = "split"

    def __len__(self) -> int:
        return self.stop - self.start

    def find(self, indices: Indices, epoch: int) -> Iterator[Found]:
        key = derive_key(self.seed, "split")
        picked = shuffled(indices + self.start, self.whole, self.whole, key)
        yield Found(0, np.arange(len(indices)), picked, epoch)

    def identity(self) -> dict[str, Any]:
        return {"split": f"{self.start}:{self.stop} of {self.whole}", "split seed": self.seed}


@dataclass(frozen=True)
class Interleave(IndexMap):
    """`counts` items of each part in every epoch, evenly spread.

    A part goes round one random cycle of its items, and each epoch continues where the last one
    stopped. So in any stretch, no item is drawn twice more often than another.
    """

    counts: Sequence[int]
    lengths: Sequence[int]
    seed: int

    name = "mix"
    varies = True

    def __len__(self) -> int:
        return sum(self.counts)

    def find(self, indices: Indices, epoch: int) -> Iterator[Found]:
        places, slots = np.arange(len(indices)), len(self)
        for part, count in enumerate(self.counts):
            if not len(places):
                return
            # The part takes its share of the slots that are left, as Bresenham draws a line.
            phase = derive_key(self.seed, epoch, "mix", part) % slots
            scaled = (indices if slots < 2**31 else indices.astype(object)) * count + phase
            before, taken = (scaled // slots).astype(np.int64), scaled % slots + count >= slots
            if taken.any():
                yield self._draw(part, places[taken], before[taken], epoch)
            places, indices, slots = places[~taken], (indices - before)[~taken], slots - count

    def identity(self) -> dict[str, Any]:
        return {
            "mix weights": list(self.counts),
            "mix source lengths": list(self.lengths),
            "mix seed": self.seed,
        }

    def _draw(self, part: int, places: NDArray[np.intp], draws: Indices, epoch: int) -> Found:
        length = self.lengths[part]
        rounds, start = divmod(epoch * self.counts[part], length)
        more_rounds, positions = np.divmod(start + draws, length)
        indices = _in_shuffled_runs(positions, length, derive_key(self.seed, "cycle", part))
        # A mix inside this one moves on once it has been gone through, or it would lose items.
        return Found(part, places, indices, rounds + more_rounds)


def groups(values: Indices) -> Iterator[tuple[int, NDArray[np.intp]]]:
    """Each value that occurs, with the places where it does."""
    order = np.argsort(values, kind="stable")
    for places in np.split(order, np.flatnonzero(np.diff(values[order])) + 1):
        yield int(values[places[0]]), places


def _in_shuffled_runs(positions: Indices, length: int, key: int) -> Indices:
    """The indices at `positions` of a permutation that keeps runs of neighbours together."""
    size = min(max(length // _FEWEST_RUNS, 1), _LONGEST_RUN)
    count = length // size
    runs, offsets = np.divmod(positions, size)
    whole = runs < count
    if whole.any():
        runs[whole] = shuffled(runs[whole], count, count, key)
    indices: Indices = runs * size + offsets
    return indices
