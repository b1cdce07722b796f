"""Orders in which any position can be looked up."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from .._keys import derive_key
from .._permutation import shuffled
from .._source.indexed import Indexed
from .contract import Order
from .state import Cursor, Identity
from .steps import Step, indexed_steps

Positions = NDArray[np.int64]


@dataclass(frozen=True)
class Permutation(Order):
    """Each index of the source once, by a pure function of the seed, the epoch and the position."""

    source: Indexed
    ahead: bool = field(default=False, kw_only=True)
    """Whether to have the source fetch items before they are read."""

    is_pure = True

    @abstractmethod
    def indices_at(self, positions: Positions, length: int, key: int) -> Positions:
        """The indices at `positions` of an epoch, whose randomness is `key`."""

    def steps(self, start: Cursor) -> Iterator[Step]:
        length = self.source.length()
        index_at = partial(self.indices_at, length=length, key=self.key_of(start.epoch))
        steps = indexed_steps(self.schedule, start, length, index_at)
        return self.fetching(steps, start) if self.ahead else steps

    def skip(self, epoch: int, count: int) -> tuple[Cursor | None, Iterator[Step]]:
        cursor, _ = Order.skip(replace(self, ahead=False), epoch, count)  # This fetches nothing.
        return cursor, self.steps(cursor) if cursor and cursor.epoch == epoch else iter(())

    def key_of(self, epoch: int) -> int:
        """The randomness of an epoch."""
        return derive_key(self.seed, epoch, "order")

    def fetching(self, steps: Iterator[Step], start: Cursor) -> Iterator[Step]:
        """`steps`, each with a hold on its items, which the source is asked for together."""
        for step in steps:
            yield step._replace(held=self.source.fetch_ahead(step.indices, step.epoch))

    def step_count(self, start: Cursor) -> int:
        return self.schedule.step_count(self.source.length() - start.position)

    def identity(self) -> Identity:
        return Identity(self.seed, self.source.length(), more=self.source.identity())


@dataclass(frozen=True)
class Sequential(Permutation):
    """The source's own order."""

    def indices_at(self, positions: Positions, length: int, key: int) -> Positions:
        return positions


@dataclass(frozen=True)
class Whole(Permutation):
    """``shuffle=True``"""

    def indices_at(self, positions: Positions, length: int, key: int) -> Positions:
        return shuffled(positions, length, length, key)

    def identity(self) -> Identity:
        return super().identity()._replace(shuffle=True)


@dataclass(frozen=True)
class Window(Permutation):
    """``shuffle=size``: permuted among neighbours."""

    size: int

    def indices_at(self, positions: Positions, length: int, key: int) -> Positions:
        return shuffled(positions, length, self.size, key)

    def identity(self) -> Identity:
        return super().identity()._replace(shuffle=self.size)
