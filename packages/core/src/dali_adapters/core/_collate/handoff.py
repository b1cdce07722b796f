"""Hand columns to a framework."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._arrays.adapter import Adapter
from .._arrays.numpy import is_numeric
from .._arrays.structure import describe
from .batch import Batch, Column, Padded, Ragged
from .collator import Collator
from .special import Special


class Staged(NamedTuple):
    """A host array whose upload has been prepared."""

    upload: Callable[[], Any]


def collate(samples: Sequence[Any], adapter: Adapter, gpu: int | None = None) -> Any:
    """The default collation of `samples`, as native tensors."""
    return native_batch(Collator()(samples, range(len(samples))), adapter, gpu)


def staged_batch(batch: Batch, adapter: Adapter, gpu: int) -> Batch:
    """The batch with as much of its hand-off done as any thread may do."""

    def stage(value: Any) -> Any:
        is_array = isinstance(value, np.ndarray) and is_numeric(value.dtype)
        return Staged(upload) if is_array and (upload := adapter.stage(value, gpu)) else value

    fields = zip(batch.structure.names, batch.columns, strict=True)
    return batch._replace(columns=[_for_each(stage, *field, adapter, Ragged) for field in fields])


def native_batch(batch: Batch, adapter: Adapter, gpu: int | None = None) -> Any:
    """The batch in its structure, with native tensors that take over the columns' memory."""
    fields = zip(batch.structure.names, batch.columns, strict=True)
    return batch.structure.build([native_column(*field, adapter, gpu) for field in fields])


def native_column(name: str, column: Column, adapter: Adapter, gpu: int | None = None) -> Any:
    """One column as native tensors. Host arrays are uploaded if `gpu` is given."""
    return _for_each(partial(_native, adapter, gpu), name, column, adapter, list)


def _for_each(
    step: Callable[[Any], Any], name: str, column: Column, adapter: Adapter, rows: type[list[Any]]
) -> Any:
    """Apply a step of the hand-off to each array of a column. Ragged ones come back as `rows`."""
    try:
        if isinstance(column, Ragged):
            return rows(map(step, column))
        if isinstance(column, Padded):
            return Padded(*map(step, column))
        return step(column)
    except (TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"{describe(name)} cannot be given to {adapter.name}: {error}") from error


def _native(adapter: Adapter, gpu: int | None, value: Any) -> Any:
    if isinstance(value, Staged):
        return value.upload()
    if isinstance(value, Special):
        return value.native(adapter, gpu)
    if isinstance(value, np.ndarray):
        return adapter.from_numpy(value, gpu) if is_numeric(value.dtype) else value
    return adapter.from_dlpack(value) if hasattr(value, "__dlpack__") else value
