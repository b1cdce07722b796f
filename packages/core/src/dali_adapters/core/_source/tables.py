"""Columns from the tables of pandas, Arrow and Polars, with every value as it is there.

None of these libraries is imported for it.
"""

import sys
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._arrays.structure import describe

_EXACT_IN_FLOAT64 = 2**53
_SLACK = 4096  # Bytes that are not worth a copy.


def is_table(value: object) -> bool:
    """Whether `value` is a table whose indices give columns, or labels, and not rows."""
    return hasattr(value, "iloc") or _is_arrow(_unwrapped(value), "Table", "RecordBatch")


def split_table(value: Any) -> Any:
    """A pandas table as a dict of its columns; anything else as it is."""
    return _by_name(value.items()) if hasattr(value, "iloc") and value.ndim == 2 else value


def by_position(name: str, column: Any) -> Any:
    """One of these libraries' columns or tables as what NumPy's indices work on, or dicts of it."""
    column = _unwrapped(column)
    if type(column).__module__.startswith("polars.") and hasattr(column, "get_columns"):
        column = column.to_arrow()
    if hasattr(column, "iloc"):
        return _from_series(column) if column.ndim == 1 else _matrix(name, column)
    if _is_arrow(column, "Table", "RecordBatch"):
        return _by_name(zip(column.schema.names, map(_from_arrow, column.columns), strict=True))
    return _from_arrow(column) if _is_arrow(column, "Array", "ChunkedArray") else column


def compacted(value: Any) -> Any:
    """A slice of an Arrow table or array without the rest of its buffers; else `value`."""
    if _is_arrow(value, "Table", "RecordBatch", "Array", "ChunkedArray"):
        with suppress(sys.modules["pyarrow"].ArrowException):  # Not all types can be measured.
            if value.get_total_buffer_size() > 2 * value.nbytes + _SLACK:
                return value.take(np.arange(len(value)))
    return value


def _unwrapped(value: Any) -> Any:
    """The Arrow table inside the `data` of a Hugging Face data set; anything else as it is."""
    return value.table if type(value).__module__ == "datasets.table" else value


def _by_name(pairs: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
    named = list(pairs)
    for name, count in Counter(name for name, _ in named).items():
        if count > 1:
            raise ValueError(f"the table has {count} columns named {name!r}; rename or drop one")
    return dict(named)


def _from_series(series: Any) -> Any:
    if getattr(getattr(series.dtype, "pyarrow_dtype", None), "num_fields", 0):
        return _from_arrow(sys.modules["pyarrow"].array(series), nested=False)
    values = series.to_numpy()
    if not _is_rounded(series, values):
        return values
    exact = np.full(len(series), None, object)
    exact[series.notna().to_numpy()] = series.dropna().to_numpy().tolist()
    return exact


def _matrix(name: str, frame: Any) -> NDArray[Any]:
    values: NDArray[Any] = frame.to_numpy()
    for place, (heading, series) in enumerate(frame.items()):
        if _is_rounded(series, values[:, place]):
            raise ValueError(
                f"{describe(name)} is a table whose column {heading!r} would change as "
                f"{values.dtype}; pass dict(table.items()) to keep its columns apart"
            )
    return values


def _is_rounded(series: Any, values: NDArray[Any]) -> bool:
    """Whether integers have lost digits, as floats beside missing values or other columns."""
    if values.dtype.kind not in "fc" or series.dtype.kind in "fc":
        return False
    large = abs(values) >= _EXACT_IN_FLOAT64
    return bool(large.any() and series[large].to_numpy().tolist() != values[large].tolist())


def _from_arrow(column: Any, *, nested: bool = True) -> Any:
    arrow = sys.modules["pyarrow"]
    kind = column.type
    if nested and arrow.types.is_struct(kind) and not column.null_count:
        parts = map(_from_arrow, column.flatten())
        return _by_name(zip((field.name for field in kind), parts, strict=True))
    dense = _dense(column)
    return _ArrowRows(column) if dense is None else dense


def _dense(column: Any) -> NDArray[Any] | None:
    """An Arrow column of numbers or of equal blocks of them, with none missing, as one array."""
    arrow = sys.modules["pyarrow"]
    kind, types = column.type, arrow.types
    is_tensor = isinstance(kind, arrow.FixedShapeTensorType)
    if column.null_count:
        return None
    if types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind):
        return np.asarray(column)
    if not (is_tensor or types.is_fixed_size_list(kind)):
        return None
    if isinstance(column, arrow.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    if is_tensor:
        return None if _dense(column.storage) is None else np.asarray(column.to_numpy_ndarray())
    inner = _dense(column.flatten())
    return None if inner is None else inner.reshape(len(column), kind.list_size, *inner.shape[1:])


class _ArrowRows:
    """Any other Arrow column. A row is made when it is asked for, and a missing one is None."""

    thread_safe = True

    def __init__(self, column: Any) -> None:
        self._column = column

    def __len__(self) -> int:
        return len(self._column)

    def __getitem__(self, index: int) -> Any:
        cell = self._column[index]
        is_list = isinstance(cell, sys.modules["pyarrow"].ListScalar) and cell.is_valid
        dense = _dense(cell.values) if is_list else None
        return cell.as_py() if dense is None else dense


def _is_arrow(value: object, *classes: str) -> bool:
    arrow = sys.modules.get("pyarrow")
    return bool(arrow) and isinstance(value, tuple(getattr(arrow, name) for name in classes))
