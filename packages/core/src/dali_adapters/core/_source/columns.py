"""Arrays in memory or on disk, with one row for each sample."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._arrays.host import is_array_type, to_numpy
from .._arrays.numpy import is_numeric
from .._collate.batch import Batch
from .._collate.buffers import Buffers
from .._collate.field import Field, Indices
from .._collate.structure import Structure, describe
from .passes import known_length


class Columns:
    """A structure of equally long columns. Sample ``i`` is that structure of their rows ``i``."""

    def __init__(self, tree: Any) -> None:
        if hasattr(tree, "iloc") and hasattr(tree, "columns"):
            tree = dict(tree.items())
        self._structure = Structure(tree)
        self._columns = list(map(_by_position, self._structure.leaves(tree)))
        lengths = dict(zip(self._structure.names, map(known_length, self._columns), strict=True))
        for (name, length), column in zip(lengths.items(), self._columns, strict=True):
            if length is None or isinstance(column, (str, bytes)):
                raise TypeError(
                    f"{describe(name)} is a {type(column).__name__} without rows; columns() takes "
                    "arrays and lists with one row for each sample"
                )
        if len(set(lengths.values())) != 1:
            raise ValueError(f"columns() needs columns of one length, but they have {lengths}")

    def __len__(self) -> int:
        return len(self._columns[0])

    def __getitem__(self, index: int) -> Any:
        return self._structure.build([_own(column[index]) for column in self._columns])

    def rows(self, indices: Sequence[int]) -> list[Any]:
        """These rows of each column."""
        return [
            column[list(indices)] if _is_dense(column) else [column[index] for index in indices]
            for column in self._columns
        ]


class Gatherer:
    """Collates rows of `Columns` from their indices alone, one column at a time."""

    def __init__(self, source: Columns, buffers: Buffers) -> None:
        self._structure = source._structure
        self._buffers = buffers
        fields = [Field(name, buffers) for name in self._structure.names]
        self._columns = list(zip(source._columns, fields, strict=True))
        self.is_stateless = all(map(_is_dense, source._columns))
        """Whether no batch depends on an earlier one, so that several can run at once."""

    def __call__(self, samples: Indices, indices: Indices) -> Batch:
        return Batch(self._structure, [self._gather(*column, samples) for column in self._columns])

    def _gather(self, column: Any, field: Field, rows: Indices) -> Any:
        if not _is_dense(column):
            return field.column([column[int(row)] for row in rows], rows)
        out = self._buffers.empty((len(rows), *column.shape[1:]), column.dtype.newbyteorder("="))
        if column.flags.c_contiguous and column.flags.aligned and column.dtype.isnative:
            # The rows are known to be in range, and mode="raise" would copy the batch twice.
            return column.take(rows, axis=0, out=out, mode="clip")
        out[...] = column[rows]  # take() would first copy the whole column.
        return out


def columns(tree: Any) -> Columns:
    """A source made of arrays that hold one row for each sample, such as ``{"x": x, "y": y}``.

    `tree` is an array, a nested structure of arrays and lists, or a pandas table. Nothing is
    copied, memory maps included, and the loader gathers a whole batch at a time.
    """
    return Columns(tree)


def _by_position(column: Any) -> Any:
    if hasattr(column, "iloc"):  # pandas would look rows up by label.
        return column.to_numpy()
    kind: type = type(column)
    return to_numpy(column) if is_array_type(kind) else column


def _is_dense(column: Any) -> bool:
    return isinstance(column, np.ndarray) and is_numeric(column.dtype)


def _own(row: Any) -> Any:
    """`read` may edit its item, and must not reach the source by that."""
    return row.copy() if isinstance(row, np.ndarray) else row
