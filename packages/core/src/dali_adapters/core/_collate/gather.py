"""Collate rows of columns, one column at a time."""

from typing import Any

from .._arrays.buffers import Buffers
from .._per_object import locks
from .._source.selection import Selection, is_dense
from .batch import Batch, Column
from .field import Field, Indices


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
        if not is_dense(column):
            with locks.of(self):
                return field.column([column[row] for row in rows.tolist()], indices)
        out = self._buffers.empty((len(rows), *column.shape[1:]), column.dtype.newbyteorder("="))
        if column.flags.c_contiguous and column.flags.aligned and column.dtype.isnative:
            # The rows are known to be in range, and mode="raise" would copy the batch twice.
            return column.take(rows, axis=0, out=out, mode="clip")
        out[...] = column[rows]  # take() would first copy the whole column.
        return out
