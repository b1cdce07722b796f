"""Let tf.data fill its buffers before the interpreter exits.

A tf.data thread that is in Python during the exit aborts the process. Ending its pass early would
be quicker, but a `cache` would then keep that short pass as the whole.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

_QUIET_SECONDS = 0.2
_PATIENCE_SECONDS = 10.0

_busy: set[int] = set()
_last_busy = -_QUIET_SECONDS


@contextmanager
def delaying_exit() -> Iterator[None]:
    """Wraps each piece of work that one of tf.data's threads does in Python."""
    global _last_busy
    _busy.add(thread := threading.get_ident())
    try:
        yield
    finally:
        _last_busy = time.monotonic()
        _busy.discard(thread)


def _wait_until_quiet() -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while (now := time.monotonic()) < deadline and (_busy or now < _last_busy + _QUIET_SECONDS):
        time.sleep(_QUIET_SECONDS / 10)


# Unlike a hook of atexit, this one is sure to run before loaders and pipelines are shut down.
threading._register_atexit(_wait_until_quiet)  # type: ignore[attr-defined]
