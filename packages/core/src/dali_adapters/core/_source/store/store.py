"""Look at files and read them, and try again where that may help."""

import glob
import os
import random
import re
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from stat import S_ISDIR
from typing import Any, NamedTuple, TypeVar

from ..._arguments import integer
from ..._errors import ShardError, escaped
from .per_process import PerProcess
from .remote import Clients, may_pass, real_cause, version_in
from .urls import is_url, scrubbed, shown

T = TypeVar("T")

RETRIES = 8
"""By default. With the pauses below, that outlasts an outage of about ten seconds."""

_FIRST_PAUSE_SECONDS = 0.05
_LONGEST_PAUSE_SECONDS = 20.0
_CHAINED = re.compile(r"::[a-zA-Z][\w+.-]+://")
_READ_FLAGS = os.O_RDONLY | getattr(os, "O_BINARY", 0)
_jitter = random.SystemRandom()  # The global generator is the user's.


class File(NamedTuple):
    """A file as it was when we looked."""

    url: str
    """A URL, or an absolute path."""

    size: int
    version: str
    """Its ETag, or the time of its last write."""

    changed: int = 0
    """The time of a local file's last change, which no copy keeps."""

    def __repr__(self) -> str:
        return escaped(shown(self.url))


def located(path: str | os.PathLike[str]) -> str:
    """A URL as it is; any way to name a local file as an absolute path."""
    text = os.fsdecode(path).removeprefix("file://")
    if _CHAINED.search(text):  # Not shown, as credentials may be anywhere in it.
        raise ValueError('URLs that are chained with "::" are not read; pass the last one alone')
    return text if is_url(text) else str(Path(text).expanduser().absolute())


class Store:
    """Local files and URLs alike. No error that it raises holds a URL's credentials."""

    def __init__(self, options: Mapping[str, Any] | None, retries: int) -> None:
        if not isinstance(options, Mapping | None):
            raise TypeError(f"storage_options must be a dict, not a {type(options).__name__}")
        self._clients = PerProcess(partial(Clients, dict(options or {})))
        self._retries = integer("retries", retries, least=0)

    def look(self, url: str) -> File:
        """The file as it is now."""
        return self._persist(self._look, url)

    def find(self, pattern: str) -> list[File | str]:
        """The files that match a glob, sorted; only their URLs, where a listing says no more."""
        return self._persist(self._find, pattern)

    def read(self, url: str) -> bytes:
        """The whole of a file."""
        if not is_url(url):
            return Path(url).read_bytes()
        data: bytes = self._persist(lambda url: self._clients().of(url).cat_file(url), url)
        return data

    def has(self, url: str) -> bool:
        """Whether there is such a file."""
        try:
            return bool(self.look(url))
        except (FileNotFoundError, IsADirectoryError):
            return False

    def upload(self, path: Path, url: str) -> None:
        """Copy a local file to a URL."""
        self._persist(lambda url: self._clients().of(url).put_file(str(path), url), url)

    def read_range(self, file: File, start: int, end: int) -> bytes:
        """These bytes of a shard; or all of it, from a server that ignores ranges."""
        try:
            return self._persist(self._read_range, file.url, file, start, end)
        except ShardError:
            raise
        except OSError as error:
            if not isinstance(error, ConnectionError):  # A range past the end is refused.
                self.confirm(file)
            raise ShardError(str(error)) from None

    def confirm(self, file: File) -> None:
        """Raise a `ShardError` unless the shard is still as it was."""
        try:
            now = self.look(file.url)
        except FileNotFoundError:
            raise ShardError(f"the shard {file} has gone since the source was made") from None
        except OSError as error:
            raise ShardError(str(error)) from None
        if (now.size, now.version) != (file.size, file.version):
            how = (
                f"has {now.size:,} bytes, not {file.size:,},"
                if now.size != file.size
                else "has a new time or ETag,"
            )
            raise ShardError(
                f"the shard {file} {how} so it has changed since the source was made; restore it, "
                "or make the source again"
            )

    def _look(self, url: str) -> File:
        if not is_url(url):
            found = os.stat(url)  # noqa: PTH116 (Path is far slower)
            if S_ISDIR(found.st_mode):
                raise IsADirectoryError
            return File(url, found.st_size, str(found.st_mtime_ns), found.st_ctime_ns)
        system = self._clients().of(url)
        system.invalidate_cache(url)
        details = system.info(url)
        if details["type"] == "directory":
            raise IsADirectoryError
        if details["size"] is None:
            raise ValueError("its server does not tell its size")
        return File(url, details["size"], version_in(details))

    def _find(self, pattern: str) -> list[File | str]:
        if not is_url(pattern):
            paths = glob.glob(str(Path(pattern).expanduser()), recursive=True)  # noqa: PTH207
            return [located(path) for path in sorted(paths) if not Path(path).is_dir()]
        system = self._clients().of(pattern)
        server = pattern.removesuffix(system._strip_protocol(pattern))
        return [
            # Some drivers write a time in one way in a listing, and in another for one file.
            File(server + path, details["size"], details["ETag"])
            if "ETag" in details
            else server + path
            for path, details in sorted(system.glob(pattern, detail=True).items())
            if details["type"] != "directory" and not path.rpartition("/")[2].startswith(".")
        ]

    def _read_range(self, url: str, file: File, start: int, end: int) -> bytes:
        if is_url(url):
            data: bytes = self._clients().of(url).cat_file(url, start=start, end=end)
        else:
            # Opening costs less than the bookkeeping that would bound files that are kept open.
            descriptor = os.open(url, _READ_FLAGS)
            try:
                os.lseek(descriptor, start, os.SEEK_SET)
                data = os.read(descriptor, end - start)
            finally:
                os.close(descriptor)
        if len(data) not in (end - start, file.size):
            self.confirm(file)
            raise ConnectionError(f"{len(data):,} bytes came in place of {end - start:,}")
        return data

    def _persist(self, request: Callable[..., T], url: str, *arguments: object) -> T:
        tries = 0
        while True:
            try:
                return request(url, *arguments)
            except (ShardError, ImportError):
                raise
            except Exception as raised:
                error = real_cause(raised, url)
            tries += 1
            if tries > self._retries or not may_pass(error):
                # Outside the handler, so that no error that holds the URL is chained to it.
                raise _failure(error, url, tries)
            pause = min(_FIRST_PAUSE_SECONDS * 2 ** min(tries - 1, 30), _LONGEST_PAUSE_SECONDS)
            time.sleep(pause * _jitter.uniform(0.5, 1))


def _failure(error: Exception, url: str, tries: int) -> OSError:
    name = escaped(shown(url))
    if isinstance(error, FileNotFoundError):
        return FileNotFoundError(f"there is no file {name}")
    if isinstance(error, IsADirectoryError):
        return IsADirectoryError(f"{name} is a folder; name its files, as in {name.rstrip('/')}/*")
    reason = scrubbed(f"{type(error).__name__}: {error}", url).rstrip(": ")
    if may_pass(error):
        return ConnectionError(f"{name} could not be read in {tries} tries ({reason})")
    is_denied = isinstance(error, PermissionError) or getattr(error, "status", None) in (401, 403)
    return (PermissionError if is_denied else OSError)(f"{name} cannot be read ({reason})")
