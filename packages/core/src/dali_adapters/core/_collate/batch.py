"""A batch on its way through the stages, before it is handed to a framework."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .structure import Structure


class Padded(NamedTuple):
    """A field under `pad`: rows of one length, zero-filled beyond each row's own."""

    values: Any
    """Shape ``(rows, length, ...)``."""

    lengths: Any
    """Shape ``(rows,)``: the length of each row before padding."""


class Ragged(list[Any]):
    """One array for each row, as their shapes differ."""


Column = Any
"""One field of all rows: a NumPy array, a GPU tensor, `Ragged`, `Padded`, or a list of objects."""


class Batch(NamedTuple):
    """The samples' structure, and a column for each of its leaves."""

    structure: Structure
    columns: list[Column]


def dense_or_ragged(rows: Sequence[Any]) -> Column:
    """The column for host arrays that the batch already owns."""
    return np.stack(rows) if len({row.shape for row in rows}) == 1 else Ragged(rows)


def take_rows(column: Column, rows: Sequence[int]) -> Column:
    """Some rows of a host column."""
    if isinstance(column, np.ndarray):
        return column[list(rows)]
    taken = [column[row] for row in rows]
    return dense_or_ragged(taken) if isinstance(column, Ragged) else taken
