"""Stop the Python functions that DALI's threads are still running when the program ends.

Python kills a thread that wakes while it shuts down, and DALI's code then crashes the process.
"""

import atexit
import ctypes
import threading
import time
from collections.abc import Callable
from typing import Any

_GRACE_SECONDS = 1.0

_running: set[int] = set()
_stopped: set[int] = set()


def stoppable(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, in a form that never returns to DALI once the exit has stopped it."""

    def call(*inputs: Any) -> Any:
        _running.add(thread := threading.get_ident())
        try:
            return function(*inputs)
        finally:
            _running.discard(thread)
            if thread in _stopped:
                threading.Event().wait()

    return call


@atexit.register  # Loaders register later, and so have closed all pipelines that could be.
def _stop_all() -> None:
    raise_in = ctypes.pythonapi.PyThreadState_SetAsyncExc
    for thread in _running.copy():
        _stopped.add(thread)
        if not raise_in(ctypes.c_ulong(thread), ctypes.py_object(SystemExit)):
            _running.discard(thread)  # It was lost in a fork.
    deadline = time.monotonic() + _GRACE_SECONDS
    while _running and time.monotonic() < deadline:
        time.sleep(0.01)
