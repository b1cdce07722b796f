"""The eight EXIF orientations. Turning an array copies nothing."""

from typing import Any

from numpy.typing import NDArray

FIRST_SIDEWAYS = 5
"""From this one on, they swap width and height."""

# The steps along the rows and the columns, after any swap of the two.
_STEPS = {1: (1, 1), 2: (1, -1), 3: (-1, -1), 4: (-1, 1)}
_STEPS |= {4 + orientation: steps for orientation, steps in _STEPS.items()}


def turned(stored: NDArray[Any], orientation: int) -> NDArray[Any]:
    """Stored pixels, HW or HWC, as they are meant to be seen."""
    down, across = _STEPS[orientation]
    return (stored.swapaxes(0, 1) if orientation >= FIRST_SIDEWAYS else stored)[::down, ::across]


def turned_back(upright: NDArray[Any], orientation: int) -> NDArray[Any]:
    """The inverse of `turned`."""
    return turned(upright, {6: 8, 8: 6}.get(orientation, orientation))
