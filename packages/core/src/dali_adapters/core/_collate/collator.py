"""Turn a list of samples into a batch."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._arrays.buffers import Buffers
from .._arrays.host import is_array_type
from .._arrays.leaves import as_array
from .._arrays.registry import adapter_for
from .._arrays.structure import Structure, StructureError, describe
from .._per_object import locks
from .batch import Batch, Column
from .field import Field, Indices
from .special import Special

Collate = Callable[[Any, Indices], Batch]
"""Takes a step's samples, and their indices in the source. Any thread may call one."""


class Collator:
    """Collates field by field. Every sample must be like the first one that it saw."""

    def __init__(self, buffers: Buffers | None = None) -> None:
        self._buffers = buffers or Buffers()
        self._schema: tuple[Structure, list[Field]] | None = None

    def __call__(self, samples: Sequence[Any], indices: Indices) -> Batch:
        """The batch of `samples`, with which it shares no memory. `indices` name them in errors."""
        with locks.of(self):  # Fields learn from each batch.
            return self._collate(samples, indices)

    def _collate(self, samples: Sequence[Any], indices: Indices) -> Batch:
        if self._schema is None:
            structure = Structure(samples[0])
            self._schema = structure, [Field(name, self._buffers) for name in structure.names]
        structure, fields = self._schema
        try:
            by_field = zip(fields, structure.columns(samples), strict=True)
        except StructureError:
            for sample, index in zip(samples, indices, strict=True):
                structure.leaves(sample, f"sample {index}")  # The same error, with its index.
            raise
        return Batch(structure, [field.column(leaves, indices) for field, leaves in by_field])


class CustomCollator:
    """Collates with the user's function.

    With `by_rows`, later stages work on the result, so each field needs a row for each sample.
    Otherwise it may be anything, and the arrays are found wherever they are.
    """

    def __init__(self, function: Callable[[list[Any]], Any], *, by_rows: bool) -> None:
        self._function = function
        self._by_rows = by_rows

    def __call__(self, samples: Sequence[Any], indices: Indices) -> Batch:
        try:
            with locks.of(self):
                result = self._function(list(samples))
        except StopIteration as error:
            raise RuntimeError("`collate` raised StopIteration") from error
        structure = Structure(result, lists=not self._by_rows, alike=True)
        fields = zip(structure.names, structure.leaves(result), strict=True)
        return Batch(structure, [self._column(name, leaf, indices) for name, leaf in fields])

    def _column(self, name: str, leaf: Any, indices: Indices) -> Column:
        kind: type = type(leaf)
        if not self._by_rows and (owner := adapter_for(kind)) and not owner.is_plain(leaf):
            return Special(owner.copy(leaf), owner)
        if is_array_type(kind) and (array := as_array(leaf)) is not None:
            leaf = np.array(array, order="C")  # The function may have returned the source's own.
        if not self._by_rows:
            return leaf
        sized = isinstance(leaf, list) or (isinstance(leaf, np.ndarray) and leaf.ndim > 0)
        if not sized or len(leaf) != len(indices):
            raise StructureError(
                f"with `graph` or `pad`, {describe(name)} of what `collate` returns must be an "
                f"array or a list with {len(indices)} rows, one for each sample"
            )
        return Field(name, Buffers()).column(leaf, indices) if isinstance(leaf, list) else leaf
