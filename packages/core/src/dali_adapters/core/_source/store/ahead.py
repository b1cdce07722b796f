"""Fetch records before they are read, and keep each for as long as someone holds it."""

import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress

from ..._threads import LoaderThread
from .remote import REQUESTS


class Hold:
    """One record that has been asked for."""

    __slots__ = ("__weakref__", "data", "ended")

    def __init__(self, ended: threading.Event) -> None:
        self.data: bytes | None = None
        self.ended = ended


Fetch = Callable[[range], Iterable[bytes]]
"""Gives the records of a run of indices, from one request."""


class Ahead:
    """Serves requests in order, on threads that end as soon as there are none."""

    def __init__(self) -> None:
        self._holds: weakref.WeakValueDictionary[int, Hold] = weakref.WeakValueDictionary()
        self._queue: deque[tuple[Fetch, range, list[weakref.ref[Hold]], threading.Event]] = deque()
        self._threads = 0
        self._lock = threading.Lock()

    def start(
        self, indices: Sequence[int], runs_in: Callable[[list[int]], Iterator[range]], fetch: Fetch
    ) -> list[Hold | None]:
        """A hold for each index. `runs_in` cuts sorted indices into requests, and may omit some."""
        with self._lock:
            holds = {index: self._holds.get(index) for index in indices}
            for run in runs_in(sorted(index for index, hold in holds.items() if hold is None)):
                ended = threading.Event()
                new = {index: Hold(ended) for index in run}
                holds.update(new)
                self._holds.update(new)
                self._queue.append((fetch, run, list(map(weakref.ref, new.values())), ended))
                if self._threads < REQUESTS:
                    LoaderThread("fetch", self._work).start()
                    self._threads += 1
        return [holds[index] for index in indices]

    def take(self, index: int) -> bytes | None:
        """Wait for a record; or None, if nobody holds it or its request failed."""
        if hold := self._holds.get(index):
            hold.ended.wait()
        return hold.data if hold else None

    def _work(self) -> None:
        while True:
            with self._lock:
                if not self._queue:
                    self._threads -= 1
                    return
                request = self._queue.popleft()
            _serve(*request)


def _serve(
    fetch: Fetch, run: range, holds: list[weakref.ref[Hold]], ended: threading.Event
) -> None:
    # Whoever needs a record then asks for it alone, and so meets the error where it can be raised.
    with suppress(Exception):
        if any(reference() for reference in holds):
            for reference, data in zip(holds, fetch(run), strict=True):
                if hold := reference():
                    hold.data = data
    ended.set()
