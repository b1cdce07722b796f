"""Tell which kind of source the user gave."""

import os
from collections.abc import Mapping
from typing import Any

from .indexed import Indexed
from .passes import is_iterable, known_length
from .stream import Stream
from .tables import is_table


def open_source(given: Any) -> Indexed | Stream:
    """Wrap `given`, or say what to pass instead."""
    kind = type(given)
    if isinstance(given, (str, bytes, os.PathLike)):
        raise TypeError(
            f"the source is the path {given!r}; pass image_folder(path) for a folder of images, "
            "or file_list(path) for a list of them"
        )
    if is_table(given) or (isinstance(given, Mapping) and given and 0 not in given):
        raise TypeError(
            f"the source is a {kind.__name__}, which is not indexed by position; pass "
            "columns(source) if it holds one row for each sample"
        )
    # These inherit a __getitem__ that does not work, and may have a length.
    streams = any(base.__name__ == "IterableDataset" for base in kind.__mro__)
    indexable = hasattr(kind, "__getitem__") or hasattr(kind, "__getitems__")
    if not streams and indexable and known_length(given) is not None:
        source = Indexed(given)
        source.length()
        return source
    if is_iterable(given) or callable(given):
        return Stream(given)
    raise TypeError(
        f"the source is a {kind.__name__}; pass something with len() and indexing, an iterable, "
        "or a function that returns an iterable"
    )
