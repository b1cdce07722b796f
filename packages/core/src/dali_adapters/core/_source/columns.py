"""Arrays in memory or on disk, with one row for each sample."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._arrays.copies import detach
from .._arrays.host import is_array_type, to_numpy
from .._arrays.structure import Structure, describe, is_container_type, map_fields
from .combine.combined import Composable
from .fingerprint import fingerprint
from .passes import known_length
from .selection import Selection, is_dense
from .tables import by_position, split_table


class Columns(Composable):
    """A structure of equally long columns. Sample ``i`` is that structure of their rows ``i``."""

    def __init__(self, tree: Any) -> None:
        tree = map_fields(by_position, split_table(tree))
        self._structure = Structure(tree)
        self._columns = list(map(_on_host, self._structure.leaves(tree)))
        names, lengths = self._structure.names, list(map(known_length, self._columns))
        for name, length, column in zip(names, lengths, self._columns, strict=True):
            if length is None or isinstance(column, (str, bytes)):
                raise TypeError(
                    f"{describe(name)} is a {type(column).__name__} without rows; columns() takes "
                    "arrays and lists with one row for each sample"
                )
        if len(set(lengths)) != 1:
            found = dict(zip(names, lengths, strict=True))
            raise ValueError(f"columns() needs columns of one length, but they have {found}")

    def __len__(self) -> int:
        return len(self._columns[0])

    def item(self, index: int) -> Any:
        return self._structure.build([_own(column[index]) for column in self._columns])

    def parts(self) -> Sequence[Any]:
        return self._columns

    def select(self, indices: NDArray[np.int64]) -> Selection | None:
        return None if self._has_nested_rows else Selection(self._structure, self._columns, indices)

    @cached_property
    def _has_nested_rows(self) -> bool:
        """Whether a column's rows have fields of their own, which only a sample shows."""
        firsts = [column[0] for column in self._columns if not is_dense(column) and len(column)]
        return any(is_container_type(type(first)) for first in firsts)

    def snapshot(self, indices: Sequence[int]) -> object:
        return fingerprint(
            [
                column[list(indices)] if is_dense(column) else [column[index] for index in indices]
                for column in self._columns
            ]
        )


def columns(tree: Any) -> Columns:
    """A source made of arrays that hold one row for each sample, such as ``{"x": x, "y": y}``.

    `tree` is an array, a nested structure of arrays and lists, or a table of pandas, Arrow or
    Polars. Arrays and memory maps are not copied, and the loader gathers a whole batch at a time.
    """
    return Columns(tree)


def _on_host(column: Any) -> Any:
    kind: type = type(column)
    return to_numpy(column) if is_array_type(kind) else column


def _own(row: Any) -> Any:
    """`read` may edit its item, and must not reach the source by that."""
    if isinstance(row, np.ndarray):
        return row.copy()
    return detach(row) if isinstance(row, (dict, list, tuple)) else row
