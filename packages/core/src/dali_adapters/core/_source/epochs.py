"""Call `set_epoch` on a source or a sampler, unless the user does."""

from dataclasses import dataclass
from typing import Any

from .._per_object import PerObject
from .contract import BaseSource, parts_of

_ATTRIBUTES = ("epoch", "_epoch", "current_epoch")


@dataclass
class _History:
    ours: int | None = None
    """The last epoch that any loader set."""

    is_the_users: bool = False


_histories = PerObject(_History)


class EpochSetter:
    """Tells the epoch to an object, or else to the sources that it wraps."""

    def __init__(self, given: object) -> None:
        self._listeners = [(each, _histories.of(each)) for each in _listeners(given)]

    def __bool__(self) -> bool:
        return bool(self._listeners)

    def announce(self, epoch: int) -> None:
        """Call each `set_epoch`, but none whose object has shown an epoch that we did not set."""
        for listener, history in self._listeners:
            # A copy of a loader's source comes with the epoch that the original last set.
            expected = (0, epoch - 1) if history.ours is None else (history.ours,)
            history.is_the_users |= _shown_epoch(listener) not in (None, epoch, *expected)
            if not history.is_the_users:
                listener.set_epoch(epoch)
                history.ours = epoch


def _listeners(given: object, *, reached: bool = True) -> list[Any]:
    """Our own sources follow `at_epoch` instead, unless another library's wrapper is between."""
    reached = reached and isinstance(given, BaseSource)
    if not reached and callable(getattr(given, "set_epoch", None)):
        return [given]
    inside = (each for part in parts_of(given) for each in _listeners(part, reached=reached))
    return list({id(each): each for each in inside}.values())


def _shown_epoch(listener: object) -> int | None:
    for name in _ATTRIBUTES:
        value = getattr(listener, name, None)
        value = getattr(value, "value", value)  # As in a multiprocessing.Value.
        if value is not None and hasattr(value, "__index__"):
            return int(value) if value >= 0 else None
    return None
