"""Collate rows of columns, one column at a time."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._arrays.buffers import Buffers
from .._per_object import locks
from .._source.selection import Joined, Selection, is_dense, row_form
from .batch import Batch, Column
from .field import Field, Indices

# From this many bytes, a Python call for each row costs less than a second copy.
_LARGE_ROW = 1 << 14


class Gatherer:
    """Collates a `Selection`, whose samples were never looked up."""

    def __init__(self, example: Selection, buffers: Buffers) -> None:
        self._buffers = buffers
        self._fields = [Field(name, buffers) for name in example.structure.names]
        self.is_stateless = all(map(is_dense, example.columns))
        """Whether it only copies memory, so that several threads may gather at once."""

    def __call__(self, samples: Selection, indices: Indices) -> Batch:
        pairs = zip(samples.columns, self._fields, strict=True)
        return Batch(samples.structure, [self._gather(*pair, samples, indices) for pair in pairs])

    def _gather(self, column: Any, field: Field, samples: Selection, indices: Indices) -> Column:
        rows = samples.rows
        if (form := row_form(column)) is None:
            with locks.of(self):
                return field.column([column[row] for row in rows.tolist()], indices)
        shape, dtype = form
        return _take(column, rows, self._buffers.empty((len(rows), *shape), dtype))


def _take(column: Any, rows: NDArray[np.int64], out: NDArray[Any]) -> NDArray[Any]:
    if isinstance(column, Joined):
        pieces = np.searchsorted(column.starts, rows, "right") - 1
        for piece in set(pieces.tolist()):
            places = np.flatnonzero(pieces == piece)
            inner, some = column.pieces[piece], rows[places] - column.starts[piece]
            if not isinstance(inner, Joined) and out[0].nbytes >= _LARGE_ROW:
                for place, row in zip(places.tolist(), some.tolist(), strict=True):
                    out[place] = inner[row]
            else:
                out[places] = _take(inner, some, np.empty_like(out[: len(places)]))
    elif column.flags.c_contiguous and column.flags.aligned and column.dtype.isnative:
        # The rows are known to be in range, and mode="raise" would copy the batch twice.
        column.take(rows, axis=0, out=out, mode="clip")
    else:
        out[...] = column[rows]  # take() would first copy the whole column.
    return out
