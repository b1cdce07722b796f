"""The work of reading, which is the same in a thread and in a process."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple


class Failure(NamedTuple):
    """Takes the place of a sample that could not be read."""

    error: Exception
    item: Any = None


class Chunk(NamedTuple):
    """Consecutive samples of one step."""

    epoch: int
    position: int
    indices: Sequence[int]
    items: Sequence[Any] | None
    """The items, if they come from a stream."""


@dataclass(frozen=True, eq=False)
class Job:
    """Look items up in `source`, unless they come from a stream, and apply `read`."""

    source: Any
    read: Callable[[Any], Any] | None
    seed: int

    def run(self, chunk: Chunk, before_each: Callable[[int], None]) -> list[Any]:
        """A sample or a `Failure` for each index. `before_each` is given the sample's position."""
        samples = []
        for row, index in enumerate(chunk.indices):
            before_each(chunk.position + row)
            item = None
            try:
                item = self.source[index] if chunk.items is None else chunk.items[row]
                samples.append(item if self.read is None else self.read(item))
            except Exception as error:
                samples.append(Failure(error, item))
        return samples
