"""Load our C files, which are compiled when the package is built for Linux on x86-64."""

import ctypes
import zlib
from functools import cache
from pathlib import Path


@cache
def library(source: Path) -> ctypes.CDLL | None:
    """The build of a C file, whose functions run without the GIL; None where it is not built."""
    # Named after its source, so that a checkout never runs the build of another version.
    built = source.with_name(f"{source.stem}-{zlib.crc32(source.read_bytes()):08x}.so")
    return ctypes.CDLL(str(built)) if built.exists() else None
