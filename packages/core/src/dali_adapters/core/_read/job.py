"""The work of reading, which is the same in a thread and in a process."""

from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from typing import Any, NamedTuple

from .._errors import ShardError
from .._source.lookup import ContractError, Lookup
from .randomness import UserFunction

BeforeEach = Callable[[int], None]
"""Called with a sample's position before any work on it."""


class Failure(NamedTuple):
    """Takes the place of an item or a sample that could not be read."""

    error: Exception
    item: Any = None


class Chunk(NamedTuple):
    """Consecutive samples of one step."""

    epoch: int
    position: int
    indices: Sequence[int]
    items: Sequence[Any] | None
    """The items, if they come from a stream or have been looked up already."""

    def part(self, rows: range) -> "Chunk":
        """Some of these samples."""
        cut = slice(rows.start, rows.stop)
        items = None if self.items is None else self.items[cut]
        return Chunk(self.epoch, self.position + rows.start, self.indices[cut], items)


class Job:
    """Looks items up in `source`, unless they come from a stream, and applies `read`."""

    def __init__(self, source: Any, read: Callable[..., Any] | None, seed: int) -> None:
        self.seed = seed
        self._arguments = source, read, seed
        self._lookup = Lookup(source) if source is not None else None
        self._read = None if read is None else UserFunction(read, "read", seed)
        self.reads_batches = bool(self._lookup and self._lookup.is_batched)

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return Job, self._arguments

    def look_up_together(self, chunk: Chunk) -> Chunk:
        """The chunk with its items, if the source gives them all in one call."""
        if chunk.items is None and self._lookup and self.reads_batches:
            try:
                return chunk._replace(items=self._lookup.many(chunk.indices))
            except (ContractError, ShardError, CancelledError):
                raise
            except Exception:
                pass  # One by one, the failure is traced to its sample.
        return chunk

    def look_up(self, chunk: Chunk, before_each: BeforeEach) -> Chunk:
        """The chunk with an item or a `Failure` for each index."""
        chunk = self.look_up_together(chunk)
        return chunk if chunk.items else chunk._replace(items=self._run(chunk, before_each, None))

    def run(self, chunk: Chunk, before_each: BeforeEach) -> list[Any]:
        """A sample or a `Failure` for each index. Items that it lacks are looked up one by one."""
        if chunk.items is not None and self._read is None:
            return list(chunk.items)
        return self._run(chunk, before_each, self._read)

    def _run(self, chunk: Chunk, before_each: BeforeEach, read: UserFunction | None) -> list[Any]:
        samples = []
        lookup, items = self._lookup, chunk.items
        for row, index in enumerate(chunk.indices):
            before_each(position := chunk.position + row)
            item = None
            try:
                item = items[row] if items is not None else lookup and lookup.one(index)
                if read is None or type(item) is Failure:
                    samples.append(item)
                else:
                    samples.append(read(item, chunk.epoch, position))
            except (ContractError, ShardError):
                raise
            except Exception as error:
                samples.append(Failure(error, item))
        return samples
