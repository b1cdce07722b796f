"""Load our C files, which are compiled when the package is built for Linux on x86-64."""

import ctypes
import zlib
from functools import cache
from pathlib import Path


@cache
def library(source: Path, *, keeps_gil: bool = False) -> ctypes.CDLL | None:
    """The build of a C file; None where it is not built. Calls give up the GIL by default."""
    # Named after its source, so that a checkout never runs the build of another version.
    built = source.with_name(f"{source.stem}-{zlib.crc32(source.read_bytes()):08x}.so")
    load = ctypes.PyDLL if keeps_gil else ctypes.CDLL
    return load(str(built)) if built.exists() else None
