"""Where each record lies. SQLite does the locking between processes and the recovery from kills."""

import os
import sqlite3
import struct
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

_SCHEMA = [
    "CREATE TABLE records (id INTEGER PRIMARY KEY, start INTEGER, size INTEGER, settings INTEGER)",
    "CREATE TABLE settings (id INTEGER PRIMARY KEY, text TEXT)",
]
_BUSY_SECONDS = 5
_MOST_PARAMETERS = 999  # Before SQLite 3.32.
# Only from Python 3.11 on does an error carry SQLite's code.
_NO_DAMAGE = ("locked", "unable to open", "disk is full", "disk I/O")

Place = tuple[int, int]
"""The start and the size of a record."""


class Usage(NamedTuple):
    """What one choice of settings takes up."""

    settings: str
    samples: int
    size: int


class Index:
    """A connection, for one thread at a time. It has no log ahead, which would need a writer."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._database = sqlite3.connect(
            path, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False
        )
        self._file = path.stat()

    def __del__(self) -> None:
        if hasattr(self, "_database"):
            self._database.close()

    def is_in_place(self) -> bool:
        """Whether its path still leads to this file."""
        return self._path.exists() and os.path.samestat(self._file, self._path.stat())

    def has_tables(self) -> bool:
        """False for a new index. An error for a database that is no index."""
        schema = [sql for (sql,) in self._database.execute("SELECT sql FROM sqlite_master")]
        if schema not in ([], _SCHEMA):
            raise sqlite3.DatabaseError("the index has other tables than a cache has")
        return bool(schema)

    def make_tables(self) -> None:
        """Set a new index up, while `writing`."""
        for statement in _SCHEMA:
            self._database.execute(statement)

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Keep all other writers out. What is added counts only if the block ends well."""
        # Records have checksums, so what a power cut loses is noticed.
        self._database.execute("PRAGMA synchronous = OFF")
        self._database.execute("PRAGMA page_size = 1024")
        with self._database:
            self._database.execute("BEGIN IMMEDIATE")
            yield

    def places(self, keys: Sequence[bytes]) -> list[Place | None]:
        """Where the index believes each key's record to be."""
        ids, found = _ids_of(keys), dict[int, Place]()
        for first in range(0, len(ids), _MOST_PARAMETERS):
            some = ids[first : first + _MOST_PARAMETERS]
            # As one text, since each row of a result would hand the GIL to another thread.
            [[text]] = self._database.execute(
                "SELECT group_concat(printf('%d %d %d', id, start, size), ' ') FROM records "
                f"WHERE id IN ({'?,' * (len(some) - 1)}?)",
                some,
            )
            numbers = list(map(int, (text or "").split()))
            places = zip(numbers[1::3], numbers[2::3], strict=True)
            found.update(zip(numbers[::3], places, strict=True))
        return list(map(found.get, ids))

    def add(self, places: dict[bytes, Place], settings: str) -> None:
        """Enter records, while `writing`."""
        kind = zlib.crc32(settings.encode())
        ids = _ids_of(list(places))
        rows = [(id_, *place, kind) for id_, place in zip(ids, places.values(), strict=True)]
        self._database.execute("INSERT OR IGNORE INTO settings VALUES (?, ?)", (kind, settings))
        self._database.executemany("REPLACE INTO records VALUES (?, ?, ?, ?)", rows)

    def usage(self, end: int) -> list[Usage]:
        """Of the records that lie before `end`."""
        query = (
            "SELECT text, count(*), sum(size) FROM records JOIN settings ON settings = settings.id "
            "WHERE start + size <= ? GROUP BY text"
        )
        return [Usage(*row) for row in self._database.execute(query, (end,))]


def means_damage(error: Exception) -> bool:
    """Whether an error is the fault of the index's bytes, and not of the machine."""
    return not isinstance(error, OSError) and not any(text in str(error) for text in _NO_DAMAGE)


def _ids_of(keys: Sequence[bytes]) -> Sequence[int]:
    # Two keys may share an id, at the cost of a miss: the record holds the whole key.
    return struct.unpack(f"<{2 * len(keys)}q", b"".join(keys))[::2]
