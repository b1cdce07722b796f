"""What the name of a file or of a class means, whichever system wrote it."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

IMAGE_EXTENSIONS = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".gif", ".bmp", ".tif", ".tiff"),
    *(".avif", ".jp2", ".j2k", ".ppm", ".pgm", ".pbm", ".pnm"),
)


def canonical(name: str) -> str:
    """One spelling for a name: macOS writes "é" as two characters, and other systems as one."""
    return unicodedata.normalize("NFC", name)


def given_classes(classes: Iterable[str]) -> list[str]:
    """The `classes` argument, checked and in canonical spelling."""
    if isinstance(classes, (str, bytes, set, frozenset)) or not isinstance(classes, Iterable):
        raise TypeError(
            f"classes must be a list of names in label order, not a {type(classes).__name__}"
        )
    names = list(classes)
    for name in names:
        if not isinstance(name, str):
            raise TypeError(f"classes must hold strings, but holds {name!r}; write {str(name)!r}")
    if isinstance(classes, dict) and list(classes.values()) != list(range(len(names))):
        raise ValueError("classes is a dict that is not in label order; pass a list of its names")
    names = [canonical(name) for name in names]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"classes holds {some(repeated)} more than once; list each class once")
    return names


def some(names: Sequence[str], limit: int = 3) -> str:
    """The first few of `names`, for a message."""
    shown = ", ".join(repr(name[:200]) for name in names[:limit])
    return f"{shown} and {len(names) - limit:,} more" if len(names) > limit else shown
