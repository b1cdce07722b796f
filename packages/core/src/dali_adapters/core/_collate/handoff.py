"""Hand columns to a framework."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._arrays.adapter import Adapter
from .._arrays.numpy import is_numeric
from .._arrays.structure import describe
from .batch import Batch, Column, Padded, Ragged
from .collator import Collator
from .special import Special


def collate(samples: Sequence[Any], adapter: Adapter, gpu: int | None = None) -> Any:
    """The default collation of `samples`, as native tensors."""
    return native_batch(Collator()(samples, range(len(samples))), adapter, gpu)


def native_batch(batch: Batch, adapter: Adapter, gpu: int | None = None) -> Any:
    """The batch in its structure, with native tensors that take over the columns' memory."""
    fields = zip(batch.structure.names, batch.columns, strict=True)
    return batch.structure.build([native_column(*field, adapter, gpu) for field in fields])


def native_column(name: str, column: Column, adapter: Adapter, gpu: int | None = None) -> Any:
    """One column as native tensors. Host arrays are uploaded if `gpu` is given."""
    try:
        if isinstance(column, Ragged):
            return [_native(row, adapter, gpu) for row in column]
        if isinstance(column, Padded):
            return Padded(*(_native(part, adapter, gpu) for part in column))
        return _native(column, adapter, gpu)
    except (TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"{describe(name)} cannot be given to {adapter.name}: {error}") from error


def _native(value: Any, adapter: Adapter, gpu: int | None) -> Any:
    if isinstance(value, Special):
        return value.native(adapter, gpu)
    if isinstance(value, np.ndarray):
        return adapter.from_numpy(value, gpu) if is_numeric(value.dtype) else value
    return adapter.from_dlpack(value) if hasattr(value, "__dlpack__") else value
