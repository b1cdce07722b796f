"""An epoch without its first steps."""

from collections.abc import Iterator
from dataclasses import dataclass

from .contract import Order
from .state import Cursor, Identity
from .steps import Step


@dataclass(frozen=True)
class Skipping(Order):
    """The steps of `order` after the first `count` of the epoch, whose samples are never read."""

    order: Order
    count: int

    @property
    def may_block(self) -> bool:  # type: ignore[override]
        return self.order.may_block

    def steps(self, start: Cursor) -> Iterator[Step]:
        cursor, steps = self.order.skip(start.epoch, self.count)
        if cursor is None:
            raise ValueError(
                f"{self.count} batches are to be skipped, but epoch {start.epoch} has fewer; "
                "resume with load_state_dict, which also knows the epoch"
            )
        if start.position and start != cursor:
            raise ValueError(
                f"the loaded state stands at position {start.position}, which is not where "
                f"skipping the epoch's first {self.count} batches leads; the state alone is enough"
            )
        yield from steps

    def lead(self) -> int:
        return self.order.lead()

    def step_count(self, start: Cursor) -> int:
        return max(self.order.step_count(Cursor(start.epoch)) - self.count, 0)

    def identity(self) -> Identity:
        return self.order.identity()
