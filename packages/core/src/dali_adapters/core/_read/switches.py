"""Process-wide settings that decide which samples are bad, and so must hold in workers too."""

from collections.abc import Sequence
from dataclasses import fields

from PIL import Image, ImageFile

from .._limits import limits

_SWITCHES = (
    *((limits, field.name) for field in fields(limits)),
    (Image, "MAX_IMAGE_PIXELS"),
    (ImageFile, "LOAD_TRUNCATED_IMAGES"),
)


def switch_values() -> list[object]:
    """How they stand in this process."""
    return [getattr(owner, name) for owner, name in _SWITCHES]


def follow_switches(before: Sequence[object], now: Sequence[object]) -> None:
    """Set those that the program has changed. `read` may have set the others for itself."""
    for (owner, name), old, new in zip(_SWITCHES, before, now, strict=True):
        if new != old:
            setattr(owner, name, new)
