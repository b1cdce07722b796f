"""Notice when running ahead costs more than it can save."""

import time

from .._stats import Timers

# Handing a batch from one thread to another costs about this much, in wake-ups and turns at the
# GIL. Running ahead saves at most the time that the loop spends between batches.
_HAND_OVER_SECONDS = 100e-6
# More work than this in one batch may be worth having several batches under way.
_LIGHT_SECONDS = 400e-6
# The same where one thread would make them all, so that only slow reads could overlap.
_LIGHT_SERIAL_SECONDS = 2e-3
_SMOOTHING = 0.05


class Pace:
    """Running averages of the loop's time between batches, and of the work in one."""

    def __init__(self, timers: Timers, *, serial: bool) -> None:
        self._timers = timers
        self._light = _LIGHT_SERIAL_SECONDS if serial else _LIGHT_SECONDS
        # As if a training step were there, until some dozens of batches have shown otherwise.
        self._away = self._work = 10 * _HAND_OVER_SECONDS
        self._left = time.perf_counter()
        self._worked = timers.background()

    def is_racing(self) -> bool:
        """Whether the loop does next to nothing with batches that take next to nothing to make."""
        worked = self._timers.background()
        self._away += _SMOOTHING * (time.perf_counter() - self._left - self._away)
        self._work += _SMOOTHING * (worked - self._worked - self._work)
        self._worked = worked
        return self._away < _HAND_OVER_SECONDS and self._work < self._light

    def leave(self) -> None:
        """A batch is on its way to the loop."""
        self._left = time.perf_counter()
