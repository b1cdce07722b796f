"""Do slow work on many files at once."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from tqdm import tqdm

from ..._threads import Workers

T = TypeVar("T")
R = TypeVar("R")

_QUIET_SECONDS = 1.0


def in_parallel(work: Callable[[T], R], items: Sequence[T], threads: int, title: str) -> list[R]:
    """The result for each item, in order. A terminal shows the progress of long work."""
    if len(items) < 2:
        return list(map(work, items))
    workers = Workers(threads)
    try:
        started = [workers.submit(partial(work, item)) for item in items]
        bar = _Bar(started, title, unit=" files", disable=None, leave=False, delay=_QUIET_SECONDS)
        with bar:
            results = [future.result() for future in bar]
    finally:
        stopping = workers.stop()
    for thread in stopping:
        thread.join()
    return results


class _Bar(tqdm):  # type: ignore[type-arg]
    monitor_interval = 0  # Otherwise tqdm leaves a thread behind.
