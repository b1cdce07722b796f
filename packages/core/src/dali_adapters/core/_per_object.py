"""What all loaders of a process know about one of the user's objects, kept outside of it."""

import os
import threading
import weakref
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class PerObject(Generic[T]):
    """A value for each object, by its identity, for as long as it lives."""

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make
        self._values: dict[int, T] = {}

    def of(self, owner: object) -> T:
        """The value of `owner`; a new one each time, if that takes no weak references."""
        if (value := self._values.get(id(owner))) is not None:
            return value
        try:
            weakref.finalize(owner, self._values.pop, id(owner), None).atexit = False
        except TypeError:
            return self._make()
        return self._values.setdefault(id(owner), self._make())

    def clear(self) -> None:
        """Forget all values."""
        self._values.clear()


locks = PerObject(threading.RLock)
"""Held around calls into code that is not known to be thread-safe."""

if hasattr(os, "register_at_fork"):  # The threads that hold them do not live on in a child.
    os.register_at_fork(after_in_child=locks.clear)
