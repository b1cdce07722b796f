"""Samples that are rows of columns, and so can be gathered without being looked up."""

import bisect
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._arrays.numpy import is_numeric
from .._arrays.structure import Structure


@dataclass(frozen=True, eq=False)
class Selection:
    """Some rows of a structure of columns."""

    structure: Structure
    columns: Sequence[Any]
    rows: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, places: Sequence[int] | NDArray[np.int64]) -> "Selection":
        """The selection of some of these rows."""
        return Selection(self.structure, self.columns, self.rows[places])


class Joined:
    """Several columns, one below another, without a copy."""

    def __init__(self, pieces: Sequence[Any]) -> None:
        self.pieces = pieces
        *self.starts, self._length = itertools.accumulate(map(len, pieces), initial=0)
        forms = set(map(row_form, pieces))
        self.form = forms.pop() if len(forms) == 1 else None

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, row: int) -> Any:
        piece = bisect.bisect_right(self.starts, row) - 1
        return self.pieces[piece][row - self.starts[piece]]


def row_form(column: object) -> tuple[tuple[int, ...], np.dtype[Any]] | None:
    """The shape and type of all rows of `column`, if NumPy can gather them into a batch."""
    if isinstance(column, Joined):
        return column.form
    if isinstance(column, np.ndarray) and is_numeric(column.dtype):
        return column.shape[1:], column.dtype.newbyteorder("=")
    return None


def is_dense(column: object) -> bool:
    """Whether NumPy can gather rows of `column` straight into a batch."""
    return row_form(column) is not None
