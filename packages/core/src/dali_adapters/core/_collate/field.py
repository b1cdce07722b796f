"""Turn one field of several samples into a column."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._arrays.buffers import SMALL, Buffers
from .._arrays.copies import detach
from .._arrays.leaves import as_array
from .._arrays.structure import StructureError, describe
from .._images.shrunk import Shrunk
from .batch import Column, Ragged

Indices = Sequence[int] | NDArray[np.int64]

_SCALAR_TYPES = {int: np.dtype(np.int64), float: np.dtype(np.float64), bool: np.dtype(bool)}
_KINDS = "bifc"  # Each can hold the ones before it.
_IMMUTABLE = {str, bytes, type(None), Shrunk}


class Field:
    """Learns from its first samples whether it holds arrays, and of what rank and type."""

    def __init__(self, name: str, buffers: Buffers) -> None:
        self.name = name
        self._buffers = buffers
        self._holds_arrays: bool | None = None
        self._first_shape: tuple[int, ...] = (0,)
        self._dtype: np.dtype[Any] | None = None

    def column(self, leaves: Sequence[Any], indices: Indices) -> Column:
        """A column that shares no memory with `leaves`. `indices` name the samples in errors."""
        if (column := self._familiar(leaves)) is not None:
            return column
        arrays = []
        for leaf, index in zip(leaves, indices, strict=True):
            with self._naming(index):
                arrays.append(self._admit(leaf))
        rows = []
        for leaf, array, index in zip(leaves, arrays, indices, strict=True):
            with self._naming(index):
                rows.append(detach(leaf) if self._holds_arrays is False else self._conform(array))
        return rows if self._holds_arrays is False else self._stack(rows)

    @property
    def _ndim(self) -> int:
        return len(self._first_shape)

    def _familiar(self, leaves: Sequence[Any]) -> Column | None:
        """The column, if all leaves are plainly like the earlier ones. This is the hot path."""
        kinds = set(map(type, leaves))
        if kinds == {bytes} and len(leaves[0]) * len(leaves) >= SMALL:
            self._buffers.anchor(leaves)
        if self._holds_arrays is False:
            return list(leaves) if kinds <= _IMMUTABLE else None
        if len(kinds) != 1 or self._dtype is None:
            return None
        kind = kinds.pop()
        if kind is np.ndarray:
            forms = {(leaf.dtype, leaf.ndim) for leaf in leaves}
            return self._stack(leaves) if forms == {(self._dtype, self._ndim)} else None
        if self._ndim == 0 and (kind is self._dtype.type or _SCALAR_TYPES.get(kind) is self._dtype):
            try:
                return np.array(leaves, self._dtype)
            except OverflowError:
                return None
        return None

    def _admit(self, leaf: Any) -> NDArray[Any] | None:
        """Check `leaf` against the earlier ones and learn from it. An empty list fits any field."""
        if type(leaf) is list and not leaf and self._ndim != 0:
            return None
        array = as_array(leaf)
        if self._holds_arrays is None:
            self._holds_arrays = array is not None
        if self._holds_arrays != (array is not None):
            earlier = "numbers" if self._holds_arrays else "other objects"
            found = "None" if leaf is None else f"a {type(leaf).__name__}"
            raise ValueError(
                f"it is {found}, but earlier samples hold {earlier}. Give it numbers in every "
                "sample (nested lists of equal lengths) or in none, drop it in `read`, or pass "
                "`collate`"
            )
        if array is None:
            return None
        if self._dtype is None:
            self._first_shape, self._dtype = array.shape, array.dtype
        if array.ndim != self._ndim:
            raise ValueError(
                f"it has {array.ndim} dimensions, but earlier samples have {self._ndim}; "
                "reshape it in `read`"
            )
        if array.dtype != self._dtype and not self._fits(leaf, array):
            if array.ndim and not isinstance(leaf, list):
                raise ValueError(
                    f"it is {array.dtype}, but earlier samples are {self._dtype}; "
                    "convert it in `read`"
                )
            self._dtype = np.result_type(self._dtype, array.dtype)
        return array

    def _fits(self, leaf: Any, array: NDArray[Any]) -> bool:
        """Whether Python's numbers, which have no type of their own, are exact in the field's."""
        if not isinstance(leaf, (int, float, list)) or isinstance(leaf, np.generic):
            return False
        if not array.size:
            return True
        assert self._dtype is not None
        if _KINDS.find(array.dtype.kind) > _KINDS.find(self._dtype.kind.replace("u", "i")):
            return False
        with np.errstate(all="ignore"):
            return bool(array.astype(self._dtype).tolist() == array.tolist())

    def _conform(self, array: NDArray[Any] | None) -> NDArray[Any] | None:
        if array is None or array.dtype == self._dtype:
            return array
        widened = array.astype(self._dtype)
        if array.dtype.kind in "iu" and widened.tolist() != array.tolist():
            raise ValueError(f"it would change as {self._dtype}, the type of other samples")
        return widened

    def _stack(self, rows: Sequence[Any]) -> Column:
        shapes = {None if row is None else row.shape for row in rows}
        if None in shapes:
            trailing = next((row.shape for row in rows if row is not None), self._first_shape)[1:]
            empty = np.empty((0, *trailing), self._dtype)
            return self._stack([empty if row is None else row for row in rows])
        if len(shapes) > 1:
            return Ragged(row.copy() for row in rows)
        shape = rows[0].shape
        if not shape or rows[0].nbytes * len(rows) < SMALL:
            return np.array(rows, self._dtype)
        column = self._buffers.empty((len(rows), *shape), rows[0].dtype)
        np.concatenate(rows, out=column.reshape(len(rows) * shape[0], *shape[1:]))
        return column

    @contextmanager
    def _naming(self, index: int) -> Iterator[None]:
        try:
            yield
        except (TypeError, ValueError) as error:
            raise StructureError(f"{describe(self.name)} of sample {index}: {error}") from error
