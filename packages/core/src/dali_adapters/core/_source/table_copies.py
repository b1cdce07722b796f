"""Copies of the tables of pandas, Arrow and Polars, and of their columns.

Each may lie over a NumPy buffer that a source refills, and `copy.deepcopy` would share that.
"""

import copy
import pickle
import weakref
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np

from .._per_object import PerObject
from .tables import compacted

_KINDS = {
    "pandas": dict.fromkeys(["DataFrame", "Series"], "pandas"),
    "polars": dict.fromkeys(["DataFrame", "Series"], "polars"),
    "pyarrow": dict.fromkeys(["Array", "ChunkedArray", "RecordBatch", "Table"], "arrow")
    | dict.fromkeys(["Buffer", "ListScalar", "StructScalar"], "piece")
    | {"Tensor": "tensor"},
}

# A larger one that comes again, as in `yield table, row`, is copied anew only if a probe differs.
_LARGEST_RECOPIED = 1 << 20
_PROBES = 8


def table_kind(value: object) -> str | None:
    """How `value` is copied, or None if it is none of these."""
    kind: type = type(value)
    return _kind_of_class(kind)


@lru_cache(maxsize=256)
def _kind_of_class(kind: type) -> str | None:
    for base in kind.__mro__:
        if found := _KINDS.get(str(base.__module__).partition(".")[0], {}).get(base.__name__):
            return found
    return None


class TableCopies:
    """Copies the tables of one source."""

    def __init__(self) -> None:
        self._earlier = PerObject[list[Any]](list)
        weakref.finalize(self, self._earlier.clear)  # The tables may outlive many passes.

    def __call__(self, table: Any) -> Any:
        """`table`, with values that no refill of its buffers reaches."""
        kind = table_kind(table)
        if kind == "pandas":
            return _copy_of_pandas(table)
        if kind == "tensor":
            return table.from_numpy(table.to_numpy().copy(), table.dim_names or None)
        if kind == "piece" or table_bytes(table) <= _LARGEST_RECOPIED:
            return _through_pickle(table)
        earlier = self._earlier.of(table)
        if not (earlier and _probes_agree(table, earlier[0])):
            is_mapped = kind == "arrow" and _is_read_only(table)
            earlier[:] = [table.slice(0) if is_mapped else _through_pickle(table)]
        return earlier[0].slice(0)  # A frame of Polars can be edited in place.


def table_bytes(table: Any) -> int:
    """About how many bytes a copy would take; 0 for Arrow's cells, buffers and tensors."""
    kind = table_kind(table)
    if kind == "pandas":
        return int(table.size) * np.dtype(object).itemsize
    if kind == "polars":
        return int(table.estimated_size())
    if kind == "arrow":
        with suppress(NotImplementedError, TypeError):  # Not all types can be measured.
            return int(table.nbytes)
        return int(table.get_total_buffer_size())
    return 0


def is_large_frame(value: object) -> bool:
    """Whether `value` is a table of pandas that records refer to, and each would copy whole."""
    return table_kind(value) == "pandas" and table_bytes(value) > _LARGEST_RECOPIED


def table_content(table: Any) -> bytes | None:
    """Its values in a form that can be compared; None if it holds objects that do not pickle."""
    with suppress(Exception):  # Each library has errors of its own.
        is_tensor = table_kind(table) == "tensor"
        return pickle.dumps(table.to_numpy() if is_tensor else compacted(table), protocol=4)
    return None


def _through_pickle(table: Any) -> Any:
    """Their own ways to copy leave a dictionary or a whole column shared."""
    content = table_content(table)
    return copy.copy(table) if content is None else pickle.loads(content)


def _copy_of_pandas(table: Any) -> Any:
    dtypes = table.dtypes if table.ndim == 2 else [table.dtype]
    if any(hasattr(dtype, "pyarrow_dtype") for dtype in dtypes):
        return _through_pickle(table)
    twin = copy.deepcopy(table)
    twin.index = table.index.copy(deep=True)
    return twin


def _probes_agree(table: Any, twin: Any) -> bool:
    rows = np.linspace(0, len(table) - 1, _PROBES, dtype=np.int64).tolist()
    return len(table) == len(twin) and all(
        table.slice(row, 1).equals(twin.slice(row, 1)) for row in rows
    )


def _is_read_only(table: Any) -> bool:
    """Whether it lies in a mapped file or in `bytes`, as the tables of Hugging Face do."""
    columns = getattr(table, "columns", [table])
    arrays = (array for column in columns for array in getattr(column, "chunks", [column]))
    return not any(each and each.is_mutable for array in arrays for each in array.buffers())
