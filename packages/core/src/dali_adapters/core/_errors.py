"""How a bad sample is reported."""

import os
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

_FILE_NAME = re.compile(r".{1,4096}\.\w{1,8}")


class Skipped(NamedTuple):
    """A bad sample that an epoch left out."""

    index: int  # type: ignore[assignment]
    """Its index in the source."""

    path: str | None
    """Its file, where that is known."""

    error: Exception
    """What went wrong, with its traceback."""


class SampleError(Exception):
    """One sample could not be loaded.

    The original error is its ``__cause__``. Where Python allows, it is also an instance of that
    error's class, so that ``except FileNotFoundError`` keeps working.
    """

    index: int
    path: str | None

    def __str__(self) -> str:
        return str(self.args[0])

    def __reduce__(self) -> Any:
        return SampleError, self.args[:1], self.__dict__


class GraphFailure(Exception):
    """The graph failed on some batch. The loader goes on to find the sample that is to blame."""

    def __init__(self, error: Exception) -> None:
        self.error = error


def sample_error(bad: Skipped, remedy: str) -> SampleError:
    """The error to raise for `bad`."""
    message = f"{summary(bad)}\n{remedy}"
    try:
        cause: type = type(bad.error)
        kind = _also_a(cause)
        error = kind.__new__(kind)
    except TypeError:
        error = SampleError()
    error.__dict__.update(bad.error.__dict__, index=bad.index, path=bad.path)
    error.args = (message,)
    error.__cause__ = bad.error
    return error


def summary(bad: Skipped) -> str:
    """Which sample failed, and why."""
    where = f" ({bad.path})" if bad.path else ""
    return f"sample {bad.index}{where} failed with {type(bad.error).__name__}: {bad.error}"


def path_in(value: Any) -> str | None:
    """The file that an item or a sample names, if it is plain which that is."""
    if isinstance(value, os.PathLike) or (isinstance(value, str) and _FILE_NAME.fullmatch(value)):
        return os.fsdecode(value)
    for name in ("path", "filename", "file"):
        found = value.get(name) if isinstance(value, Mapping) else getattr(value, name, None)
        if isinstance(found, (str, os.PathLike)):
            return os.fsdecode(found)
    return None


@lru_cache(maxsize=64)
def _also_a(cause: type[Exception]) -> type[SampleError]:
    # StopIteration would end a loop, and tracebacks print the other two from their own fields.
    if issubclass(cause, (StopIteration, SyntaxError)) or hasattr(cause, "exceptions"):
        return SampleError
    return type(SampleError.__name__, (SampleError, cause), {"__module__": "dali_adapters.core"})
