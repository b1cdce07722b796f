"""How a bad sample is reported."""

import os
import re
import traceback
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

_FILE_NAME = re.compile(r".{1,4096}\.\w{1,8}")
# Control codes, line breaks, changes of the writing direction, and bytes that are no text.
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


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


class ShardError(OSError):
    """A shard is missing, cut, changed or out of reach. `max_errors` does not skip that."""


class GraphFailure(Exception):
    """The graph failed on some batch. The loader goes on to find the sample that is to blame."""

    def __init__(self, error: Exception) -> None:
        self.error = error


class OriginalTraceback(Exception):
    """The traceback of an error as text, shown as that error's cause."""


def traceback_text(error: BaseException) -> str:
    """The traceback of `error`, with its causes."""
    return "\n" + "".join(traceback.format_exception(error))


def with_traceback_text(error: Exception, text: str) -> Exception:
    """`error` with `text` in place of its frames, which hold on to all that they worked with."""
    error.__cause__, error.__context__, error.__traceback__ = OriginalTraceback(text), None, None
    return error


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
    if isinstance(bad.error, OSError):
        for name in ("errno", "strerror", "filename", "filename2"):
            setattr(error, name, getattr(bad.error, name))
    error.__cause__ = bad.error
    return error


def code_error(bad: Skipped, tried: int) -> SampleError:
    """The error to raise when `graph` has failed on `bad` and on all others that were tried."""
    error = sample_error(bad, "")
    error.args = (
        f"`graph` failed on all {tried} samples that were tried, so the fault is in its code, or "
        f"in what they have in common. For example, {summary(bad)}",
    )
    return error


def summary(bad: Skipped) -> str:
    """Which sample failed, and why."""
    where, cause = "", str(bad.error)
    if bad.path:
        where, cause = f" ({escaped(bad.path)})", cause.replace(bad.path, escaped(bad.path))
    cause = escaped_lines(cause)
    return f"sample {bad.index}{where} failed with {type(bad.error).__name__}: {cause}"


def escaped(name: object) -> str:
    """A name from outside, in a form that cannot break a line or steer a terminal."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], str(name))


def escaped_lines(text: str) -> str:
    """The same for a message, which keeps its lines."""
    return "\n".join(map(escaped, text.split("\n")))


def path_in(value: Any) -> str | None:
    """The file that an item or a sample names, if it is plain which that is."""
    if type(value) in (tuple, list) and value and isinstance(value[0], (str, os.PathLike)):
        value = value[0]  # As in (path, label).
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
