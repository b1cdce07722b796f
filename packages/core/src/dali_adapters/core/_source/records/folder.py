"""The cache folder, which ranks and later runs share."""

import os
import shutil
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import BinaryIO

from platformdirs import user_cache_path

from ..._arguments import integer
from ..._errors import ShardError
from ..._limits import limits
from ..store.per_process import PerProcess

# Each takes a core, and for a row group its size in memory.
_UNPACKED_AT_ONCE = 4
# In a full cache of many files, a listing then pays for many chunks.
_LISTED_PER_EVICTED = 100
_POLL_SECONDS = 0.01
_FINISHED, _UNFINISHED = ".unpacked", ".part"


class Folder:
    """Files appear in it whole or not at all, and one process at a time makes each."""

    def __init__(self, path: str | os.PathLike[str] | None) -> None:
        if "://" in str(path):
            raise ValueError("cache must be a local folder; to share an index by URL, use index=")
        self.path = (
            (user_cache_path("dali-adapters") if path is None else Path(path))
            .expanduser()
            .absolute()
        )

    @contextmanager
    def making(self, path: Path) -> Iterator[None]:
        """Wait for the turn to make `path`. A process that is killed gives up its turn."""
        from filelock import FileLock  # It is slow to import, and most runs make nothing.

        lock = self.path / "locks" / path.name
        try:
            for folder in (lock.parent, path.parent):
                folder.mkdir(parents=True, exist_ok=True)
            turn = FileLock(lock).acquire(poll_interval=_POLL_SECONDS)
        except OSError as error:
            raise self.unwritable(error) from None
        with turn:
            yield

    def write(self, path: Path, data: bytes) -> None:
        """Replace `path` at one stroke."""
        draft = draft_of(path)
        try:
            draft.write_bytes(data)
            draft.replace(path)
        except OSError as error:
            draft.unlink(missing_ok=True)
            raise self.unwritable(error) from None

    def unwritable(self, error: OSError) -> ShardError:
        """The error to raise for a failed write."""
        return ShardError(
            f"the cache folder {self.path} cannot be written to ({error.strerror}); pass another "
            "as cache="
        )


def draft_of(path: Path) -> Path:
    """A name under which to write `path`, which nobody else has."""
    return path.with_name(f"{path.name}.{uuid.uuid4().hex}{_UNFINISHED}")


class Unpacked:
    """Unpacked shards and row groups. Where the limit is reached, the oldest make way."""

    def __init__(self, folder: Folder, limit: int | None) -> None:
        self._folder = folder
        self._path = folder.path / "unpacked"
        self._given_limit = None if limit is None else integer("cache_limit", limit, least=1)
        self._turns = PerProcess(partial(threading.Semaphore, _UNPACKED_AT_ONCE))

    @cached_property
    def limit(self) -> int:
        """In bytes. By default, half of the space that the disk would have without them."""
        if self._given_limit is not None:
            return self._given_limit
        on_disk = next(path for path in (self._path, *self._path.parents) if path.exists())
        return (shutil.disk_usage(on_disk).free + sum(size for _, size, _ in self._files())) // 2

    def open(self, name: str, title: str, chunks: Callable[[], Iterable[bytes]]) -> BinaryIO:
        """The file `name`, made from `chunks` if it is not there. Once open, it is safe to read."""
        path = self._path / (name + _FINISHED)
        with suppress(FileNotFoundError):
            return path.open("rb")
        with self._folder.making(path):
            with suppress(FileNotFoundError):
                return path.open("rb")
            with self._turns():
                return self._make(path, title, chunks())

    def discard(self, name: str) -> None:
        """Have a file made again."""
        with suppress(OSError):
            (self._path / (name + _FINISHED)).unlink()

    def _make(self, path: Path, title: str, chunks: Iterable[bytes]) -> BinaryIO:
        draft = draft_of(path)
        file = draft.open("w+b")
        try:
            for chunk in chunks:
                self._append(file, chunk, title)
            os.fsync(file.fileno())
            with suppress(FileNotFoundError):  # In a small cache, it may have made way already.
                draft.replace(path)
        except BaseException:
            with suppress(OSError):
                file.close()
            draft.unlink(missing_ok=True)
            raise
        file.seek(0)
        return file

    def _append(self, file: BinaryIO, chunk: bytes, title: str) -> None:
        size = file.tell() + len(chunk)
        bounds = {"limits.max_unpacked_bytes": limits.max_unpacked_bytes, "cache_limit": self.limit}
        for setting, bound in bounds.items():
            if size > bound:
                raise ShardError(
                    f"{title} unpacks to more than {setting}, which is {bound:,}; "
                    "raise that if the size is right"
                )
        try:
            with self._folder.making(self._path):
                self._make_room(len(chunk), Path(file.name))
                file.truncate(size)  # So that others count the chunk while it is being written.
            file.write(chunk)
            file.flush()
        except ShardError:
            raise
        except OSError as error:
            raise self._folder.unwritable(error) from None

    def _make_room(self, needed: int, keep: Path) -> None:
        """The ledger never has less than the files take, and spares listing them for each chunk."""
        ledger = self._folder.path / "locks/unpacked.bytes"
        try:
            used = int(ledger.read_bytes())
        except (FileNotFoundError, ValueError):
            used = self.limit
        if used + needed > self.limit:
            used = self._evict(self.limit - needed, keep)
        ledger.write_bytes(b"%d" % (used + needed))

    def _evict(self, most: int, keep: Path) -> int:
        """Delete the oldest files until the rest take at most `most` bytes; what they then take."""
        files = sorted(self._files())
        used = sum(size for _, size, _ in files)
        spare = len(files) // _LISTED_PER_EVICTED if used > most else 0
        for count, (_, size, name) in enumerate(files):
            if (used > most or count < spare) and name != keep.name:
                (self._path / name).unlink(missing_ok=True)
                used -= size
        return used

    def _files(self) -> Iterator[tuple[int, int, str]]:
        """The time, size and name of each file of ours."""
        with suppress(FileNotFoundError), os.scandir(self._path) as entries:
            for entry in entries:
                if entry.name.endswith((_FINISHED, _UNFINISHED)):
                    with suppress(FileNotFoundError):
                        yield entry.stat().st_mtime_ns, entry.stat().st_size, entry.name
