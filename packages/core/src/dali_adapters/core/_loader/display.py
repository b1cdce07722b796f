"""How a loader shows itself, as in a notebook."""

import dataclasses
import inspect
from collections.abc import Callable
from contextlib import suppress

from .._source.contract import BaseSource
from .._source.passes import known_length
from .settings import Settings

_MOST_ITEMS = 4
_LONGEST = 80


def loader_repr(settings: Settings, length: Callable[[], int]) -> str:
    """The loader's length, its source, and the settings that are not defaults."""
    batches = "batches"
    # To count would call the user's function, which might then give another order.
    if not any(map(inspect.isroutine, (settings.sampler, settings.batches))):
        with suppress(Exception):  # It is unknown; or iterating will tell what is wrong.
            batches = f"{length():,} batches"
    chosen = ", ".join(
        f"{field.name}={_brief(value)}"
        for field in dataclasses.fields(settings)
        if field.init and field.name != "source"
        if not _is_default(value := getattr(settings, field.name), field.default)
    )
    return f"<{type(settings).__name__}: {batches} from {_brief(settings.source)}, {chosen}>"


def _is_default(value: object, default: object) -> bool:
    return type(value) is type(default) and value == default


def _brief(value: object) -> str:
    """A few words, whatever the size of `value`."""
    if isinstance(value, (BaseSource, range)):
        return repr(value)
    if isinstance(name := getattr(value, "__name__", None), str):
        return name
    length = None if isinstance(value, str) else known_length(value)
    if length is not None and not (type(value) in (tuple, dict) and length <= _MOST_ITEMS):
        return f"<{type(value).__name__} of {length:,}>"
    text = " ".join(repr(value).split())
    return text if len(text) <= _LONGEST and " at 0x" not in text else f"<{type(value).__name__}>"
