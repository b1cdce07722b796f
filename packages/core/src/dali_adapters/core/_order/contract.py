"""What an order is."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import ClassVar

from .schedule import Schedule
from .state import Cursor, Identity
from .steps import Step


@dataclass(frozen=True)
class Order(ABC):
    """One rank's steps, for any epoch.

    A loader makes one whenever it needs one, as its rank may change, and keeps its threads
    while they compare equal. All methods are called on the caller's thread, and only `steps`
    may change anything.
    """

    schedule: Schedule
    seed: int

    is_pure: ClassVar[bool] = False
    """Whether an epoch's steps may be computed before that epoch begins."""

    may_block: ClassVar[bool] = False
    """Whether taking a step waits for data, so that a thread of its own should do it."""

    @abstractmethod
    def steps(self, start: Cursor) -> Iterator[Step]:
        """The steps from `start` to the end of its epoch. The last one says that it is."""

    def lead(self) -> int:
        """How many steps to take before they are needed, since taking one starts a fetch."""
        return 0

    def skip(self, epoch: int, count: int) -> tuple[Cursor | None, Iterator[Step]]:
        """The cursor after an epoch's first `count` steps, if it has them, and the other steps."""
        steps = self.steps(Cursor(epoch))
        last = next(islice(steps, count - 1, None), None)
        return last and last.next_cursor, steps

    @abstractmethod
    def step_count(self, start: Cursor) -> int:
        """How many steps that would be; a `TypeError` if it shows only at the end."""

    @abstractmethod
    def identity(self) -> Identity:
        """What must be the same for a saved cursor to stand for the same samples."""
