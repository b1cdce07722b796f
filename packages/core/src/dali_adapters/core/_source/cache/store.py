"""Records by key, in a folder that processes share. Its troubles cost time, and nothing else."""

import logging
import os
import re
import shutil
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from .index import Index, Usage, means_damage
from .records import Records

logger = logging.getLogger("dali_adapters")

# The number is the version of all that is stored: keys, records and index. Caches of different
# versions can lie side by side.
_NAME = "dali-adapters-cache-1"
_SUFFIXES = (".records", ".index", ".index-journal")
_OUR_FILE = re.compile(r"dali-adapters-cache-\d+\.(records|index|index-journal)")
# What the index may grow by: for each record, and for a write that splits pages.
_INDEX_EACH, _INDEX_ONCE = 64, 2048

# One for all stores, so that no fork happens while SQLite holds a lock.
_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


class Store:
    """Any thread may use it. It touches nothing until then, and makes nothing until `put`."""

    def __init__(self, folder: Path, limit: int | None = None) -> None:
        self.folder = folder
        self.refusal: str | None = None
        """Why it has stopped adding, if it has."""

        self._limit = limit
        self._records_path, self._index_path, _ = (folder / (_NAME + end) for end in _SUFFIXES)
        self._index: Index | None = None
        self._records: Records | None = None
        self._process = os.getpid()
        self._said: set[str] = set()

    def __reduce__(self) -> tuple[type, tuple[Path, int | None]]:
        return Store, (self.folder, self._limit)

    def get(self, keys: Sequence[bytes]) -> list[memoryview | None]:
        """The content of each key's record, if there is a sound one."""
        found = None
        with self._guarded():
            if opened := self._open():
                index, records = opened
                places = index.places(keys)
                found = list(map(records.at, places))
        if found is None:
            return [None] * len(keys)
        # Outside the lock, as the first check of a record reads all of it.
        contents = [
            records.content(record, key, place[0]) if record and place else None
            for record, key, place in zip(found, keys, places, strict=True)
        ]
        if not all(contents) and sum(map(bool, contents)) < sum(map(bool, found)):
            self._say("holds damaged samples, which are read from the source again")
        return contents

    def put(self, records: dict[bytes, bytes], settings: str) -> None:
        """Add sealed records, as far as there is room. `usage` counts them under `settings`."""
        if self.refusal:
            return
        with self._guarded(writes=True):
            self._open()
            if self._index is None:
                self.folder.mkdir(parents=True, exist_ok=True)
                self._index = Index(self._index_path)
            with self._index.writing():
                self._add(self._index, records, settings)

    def sizes(self, keys: Sequence[bytes]) -> list[int]:
        """The size of each key's record, or 0 if it has none. No record is read."""
        with self._guarded():
            if opened := self._open():
                index, records = opened
                places = [place or (0, 0) for place in index.places(keys)]
                return [size if start + size <= records.size else 0 for start, size in places]
        return [0] * len(keys)

    def usage(self) -> list[Usage]:
        """What it holds, for each choice of settings."""
        with self._guarded():
            if opened := self._open():
                return opened[0].usage(opened[1].size)
        return []

    def size(self) -> int:
        """The bytes of its files."""
        return sum(map(_size_of, (self._records_path, self._index_path)))

    def limit(self) -> int:
        """The size at which it stops adding: by default, half of the space that it could take."""
        if self._limit is not None:
            return self._limit
        nearest = next(path for path in (self.folder, *self.folder.parents) if path.exists())
        return (shutil.disk_usage(nearest).free + self.size()) // 2

    def _open(self) -> tuple[Index, Records] | None:
        """The files as they are now. Others may have made, grown or removed them."""
        if self._process != os.getpid() or not (self._records and self._records.refresh()):
            self._process, self._index, self._records = os.getpid(), None, None
        if self._index and self._records:
            return self._index, self._records
        if self._index_path.exists():
            self._index = Index(self._index_path)
            if self._index.has_tables() and self._records_path.exists():
                self._records = Records(self._records_path)
                return self._index, self._records
        return None

    def _add(self, index: Index, records: dict[bytes, bytes], settings: str) -> None:
        if not index.has_tables():
            index.make_tables()
            self._records_path.unlink(missing_ok=True)  # Nothing leads to its records any more.
        if not (self._records and self._records.refresh()):
            self._records_path.open("ab").close()
            self._records = Records(self._records_path)
        file, fitting = self._records, {}
        room = self.limit() - self.size() - _INDEX_ONCE
        for (key, record), place in zip(records.items(), index.places(list(records)), strict=True):
            if place and (there := file.at(place)) and file.content(there, key, place[0]):
                continue  # Another writer was first.
            if (room := room - len(record) - _INDEX_EACH) < 0:
                self._refuse("it has reached its limit")
                break
            fitting[key] = record
        index.add(file.append(fitting), settings)

    @contextmanager
    def _guarded(self, *, writes: bool = False) -> Iterator[None]:
        """Hold the lock, and let no failure of the files out."""
        with _lock:
            try:
                yield
            # SQLite quotes a damaged schema in its message, which may then be no UTF-8.
            except (OSError, sqlite3.Error, UnicodeDecodeError) as error:
                if means_damage(error) and self._is_writable():
                    self._discard(error)
                elif writes and "locked" not in str(error):
                    self._refuse(f"it cannot be written ({error})")
                self._index = self._records = None

    def _is_writable(self) -> bool:
        paths = self.folder, self._index_path
        return all(os.access(path, os.W_OK) for path in paths if path.exists())

    def _discard(self, error: Exception) -> None:
        with suppress(OSError):
            if self._index and self._index.is_in_place():  # Else another process was first.
                self._say(f"is damaged ({error}), and is filled again")
                for suffix in _SUFFIXES:
                    (self.folder / (_NAME + suffix)).unlink(missing_ok=True)

    def _refuse(self, reason: str) -> None:
        self.refusal = reason
        self._say(f"keeps no more samples, as {reason}; the others are read from the source")

    def _say(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            logger.warning("the cache in %s %s", self.folder, message)


def files_in(folder: Path) -> list[Path]:
    """The files of the caches in `folder`, of every version."""
    return [path for path in sorted(folder.glob("*")) if _OUR_FILE.fullmatch(path.name)]


def _size_of(path: Path) -> int:
    try:
        return path.stat().st_size
    except OSError:
        return 0
