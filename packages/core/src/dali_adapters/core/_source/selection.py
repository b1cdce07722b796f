"""Samples that are rows of columns, and so can be gathered without being looked up."""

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


def is_dense(column: object) -> bool:
    """Whether NumPy can gather rows of `column` straight into a batch."""
    return isinstance(column, np.ndarray) and is_numeric(column.dtype)
