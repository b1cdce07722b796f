"""The order for storage that dislikes small reads."""

import itertools
from collections.abc import Iterator
from dataclasses import asdict, dataclass

import numpy as np

from .._arguments import integer
from .._keys import derive_key
from .._permutation import shuffled
from .indexed import Permutation, Positions
from .state import Cursor, Identity
from .steps import Step

# Blocks are asked for this share of a block's life before they are needed, which adds as much
# to the memory that they take.
_LEAD = 1 / 8
_LEAST_STEPS_AHEAD = 2
# A rank fetches at most this much beyond its own samples, to take shared blocks in one piece.
_SURPLUS = 1 / 20


@dataclass(frozen=True)
class Blocks:
    """A value for `shuffle` under which neighbours in the source can be fetched together.

    Blocks of `size` neighbours are shuffled, as are the samples in each, and `lanes` blocks are
    drawn on in turn. Where the global batch divides `lanes`, each block falls to one rank.
    """

    size: int = 32
    lanes: int = 1024

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            object.__setattr__(self, name, integer(name, value, least=1))


class _Layout:
    """One epoch. Its *tape* is the shuffled blocks end to end, and is cut into equal lanes."""

    def __init__(self, blocks: Blocks, length: int, key: int) -> None:
        self.size = size = min(blocks.size, length)
        # Each lane gets a block at least. Halving keeps most of the batches that divide them.
        self.lanes = blocks.lanes
        while self.lanes * size > length:
            self.lanes //= 2
        self._length, self._rows = length, length // self.lanes
        self._whole, self._rest = divmod(length, size)
        self._blocks_key = derive_key(key, "blocks")
        self._inner_key = key - key % size  # With such a key, windows start at multiples of size.
        self._short_start = derive_key(key, "short") % (self._whole + 1) * size

    def places_of(self, positions: Positions) -> Positions:
        """Where on the tape these positions of the epoch are."""
        row, lane = np.divmod(positions, self.lanes)
        return np.where(row < self._rows, lane * self._rows + row, positions)

    def positions_of(self, places: Positions) -> Positions:
        """The inverse of `places_of`."""
        lane, row = np.divmod(places, self._rows)
        return np.where(lane < self.lanes, row * self.lanes + lane, places)

    def indices_at(self, places: Positions) -> Positions:
        """What the tape holds at these places."""
        slots, offsets = self._slots(places)
        blocks, whole = slots.copy(), slots < self._whole
        blocks[whole] = shuffled(slots[whole], self._whole, self._whole, self._blocks_key)
        return shuffled(blocks * self.size + offsets, self._length, self.size, self._inner_key)

    def blocks_around(self, places: Positions) -> Positions:
        """A row of places for each block that holds one of these. The short one repeats some."""
        slots, offsets = self._slots(places)
        starts, firsts = np.unique(places - offsets, return_index=True)
        sizes = np.where(slots[firsts] < self._whole, self.size, self._rest)
        rows: Positions = starts[:, None] + np.arange(self.size) % sizes[:, None]
        return rows

    def _slots(self, places: Positions) -> tuple[Positions, Positions]:
        """Each place's whole block, counted along the tape, and its offset in it.

        The short block lies anywhere among them, and gets the number after the last.
        """
        past = places - self._short_start
        without_short = np.where(past < 0, places, places - self._rest)
        is_short = (past >= 0) & (past < self._rest)
        return np.divmod(
            np.where(is_short, self._whole * self.size + past, without_short), self.size
        )


@dataclass(frozen=True)
class Blocked(Permutation):
    """``shuffle=Blocks(...)``"""

    blocks: Blocks

    def indices_at(self, positions: Positions, length: int, key: int) -> Positions:
        layout = _Layout(self.blocks, length, key)
        return layout.indices_at(layout.places_of(positions))

    def identity(self) -> Identity:
        identity = super().identity()
        return identity._replace(
            shuffle=True, more={**identity.more, "blocks": asdict(self.blocks)}
        )

    def lead(self) -> int:
        if not (self.ahead and (length := self.source.length())):
            return 0
        layout = _Layout(self.blocks, length, key=0)
        per_step = self.schedule.batch_size * self.schedule.takers
        return max(int(_LEAD * layout.lanes * layout.size / per_step), _LEAST_STEPS_AHEAD)

    def fetching(self, steps: Iterator[Step], start: Cursor) -> Iterator[Step]:
        """When a step first touches a block, fetch all that this rank has yet to take from it."""
        schedule, length = self.schedule, self.source.length()
        layout = _Layout(self.blocks, length, self.key_of(start.epoch))
        lanes_stay = layout.lanes % (schedule.batch_size * schedule.takers) == 0
        surplus = int(_SURPLUS * length / schedule.takers) if lanes_stay else 0
        held: dict[int, object] = {}
        for step in steps:
            own = range(step.share.first, step.share.first + step.share.count)
            if new := [position for position in own if position not in held]:
                places = layout.blocks_around(layout.places_of(np.array(new, np.int64)))
                positions = layout.positions_of(places)
                wanted = schedule.takes(positions, start.position, length)
                # The blocks that this rank has most of come first, as they cost the least.
                lacking = (~wanted).sum(axis=1)
                cheapest = np.argsort(lacking, kind="stable")
                filled = cheapest[np.cumsum(lacking[cheapest]) <= surplus]
                surplus -= int(lacking[filled].sum())
                fetched = wanted.copy()
                fetched[filled] = True
                holds = self.source.fetch_ahead(layout.indices_at(places[fetched]), step.epoch)
                kept = itertools.compress(holds, wanted[fetched].tolist())
                held.update(zip(positions[wanted].tolist(), kept, strict=True))
                del holds, kept
            yield step._replace(held=[held.pop(position) for position in own])
