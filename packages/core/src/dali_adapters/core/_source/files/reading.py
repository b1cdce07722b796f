"""Read whole files, one at a time or by the chunk."""

import ctypes
import os
import struct
import time
from collections.abc import Sequence
from pathlib import Path

from ..._native import library

_SOURCE = Path(__file__).with_name("reading.c")
_READ_FLAGS = os.O_RDONLY | getattr(os, "O_BINARY", 0)
_TICK_NS = 20_000_000  # More than a step of the clock that dates files.


def read_file(path: str) -> bytes:
    """The content of a file."""
    # Four system calls. Path.read_bytes makes eight, and gives up the GIL for most of them.
    descriptor = os.open(path, _READ_FLAGS)
    try:
        size = os.fstat(descriptor).st_size
        data = os.read(descriptor, size + 1)
        if len(data) != size:
            # A network file system may give less than was asked for, or a stale size.
            data += b"".join(iter(lambda: os.read(descriptor, 1 << 20), b""))
        return data
    except OSError as error:
        error.filename = path
        raise
    finally:
        os.close(descriptor)


def read_files(paths: Sequence[str]) -> list[bytes]:
    """The content of each file."""
    compiled, with_gil = library(_SOURCE), library(_SOURCE, keeps_gil=True)
    if not (compiled and with_gil and paths):
        return list(map(read_file, paths))
    names, count, files = _names(paths), ctypes.c_int64(len(paths)), [b""] * len(paths)
    sizes, buffers = (ctypes.c_int64 * len(paths))(), (ctypes.c_void_p * len(paths))()
    compiled.measure(names, count, sizes)
    with_gil.allocate(ctypes.py_object(files), count, sizes, buffers)
    if compiled.fill(names, count, sizes, buffers):
        rows = zip(paths, files, sizes, strict=True)
        return [data if size > 0 else read_file(path) for path, data, size in rows]
    return files


def file_stamps(paths: Sequence[str]) -> list[str]:
    """For each file its size, the times of its last write and its last change, and its inode.

    A copy or an archive can set the first of those times, but not the second. The inode tells apart
    files that were written together, of which a link or a renamed folder may put one for the other.
    """
    compiled, table = library(_SOURCE), (ctypes.c_int64 * (4 * len(paths)))()
    if compiled and paths and compiled.date(_names(paths), ctypes.c_int64(len(paths)), table):
        facts = list(struct.iter_unpack("3qQ", table))
    else:
        facts = [(s.st_size, s.st_mtime_ns, s.st_ctime_ns, s.st_ino) for s in map(os.stat, paths)]
    now = time.time_ns()
    if any(0 <= now - each[2] < _TICK_NS for each in facts):
        time.sleep(_TICK_NS / 1e9)  # Until then, another write could get the same times.
    return [f"{size} {written} {changed} {inode}" for size, written, changed, inode in facts]


def _names(paths: Sequence[str]) -> bytes:
    names = os.fsencode("\0".join(paths))
    if names.count(0) >= len(paths):
        raise ValueError("a path holds a zero byte")
    return names
