"""A batch on its way through the stages, before it is handed to a framework."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._arrays.structure import Structure


class Padded(NamedTuple):
    """A field under `pad`: rows of one length, filled beyond each row's own."""

    values: Any
    """Shape ``(rows, length, ...)``."""

    lengths: Any
    """Each row's length before padding: ``(rows,)``, or ``(rows, axes)`` for a tuple of lengths."""


class Ragged(list[Any]):
    """One array for each row, as their shapes differ."""


Column = Any
"""One field of all rows: a NumPy array, a GPU tensor, `Ragged`, `Padded`, or a list of objects."""


class Batch(NamedTuple):
    """The samples' structure, and a column for each of its leaves."""

    structure: Structure
    columns: list[Column]


def take_rows(column: Column, rows: Sequence[int]) -> Column:
    """Some rows of a host column."""
    if isinstance(column, np.ndarray):
        return column[list(rows)]
    taken = [column[row] for row in rows]
    if not isinstance(column, Ragged):
        return taken
    return np.stack(taken) if len({row.shape for row in taken}) == 1 else Ragged(taken)
