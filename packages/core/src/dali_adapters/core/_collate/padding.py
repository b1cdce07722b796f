"""Give the fields that the user named one form in every batch: padded, or a list of rows."""

import numbers
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._arguments import integer
from .._arrays.numpy import held_as
from .._arrays.structure import StructureError, describe
from .batch import Batch, Column, Padded, Ragged
from .field import Indices

Length = int | tuple[int | None, ...] | None


@dataclass(frozen=True)
class Pad:
    """How `pad` fills a field, as in ``pad={"labels": Pad(value=-100)}``."""

    length: Length = None
    """A fixed length, or None for the longest row's. A tuple pads that many leading axes."""

    value: complex = 0
    """What stands beyond each row's own length. The field's type must hold it."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "length", _checked_length("Pad's length", self.length))
        if not isinstance(self.value, (numbers.Complex, np.bool_)):
            raise TypeError(f"Pad's value must be a number, not {self.value!r}")

    @property
    def axes(self) -> tuple[int | None, ...]:
        """The length of each axis that is padded."""
        return self.length if isinstance(self.length, tuple) else (self.length,)


PadLike = Pad | Length


def checked_pad(pad: object) -> dict[str, PadLike] | None:
    """The argument `pad` in its normal form."""
    if pad is None:
        return None
    if not isinstance(pad, Mapping):
        raise TypeError(
            f'pad must be a dict such as {{"boxes": None}} or {{"boxes": 100}}, not {pad!r}'
        )
    return {
        str(name): how if isinstance(how, Pad) else _checked_length(f'pad["{name}"]', how)
        for name, how in pad.items()
    }


def checked_ragged(ragged: object, padded: Collection[str]) -> tuple[str, ...] | None:
    """The argument `ragged` in its normal form."""
    if ragged is None:
        return None
    if not isinstance(ragged, (list, tuple, set, frozenset)):
        raise TypeError(f'ragged must be a list of fields such as ["boxes"], not {ragged!r}')
    names = tuple(map(str, ragged))
    if both := [name for name in names if name in padded]:
        raise ValueError(f"{describe(both[0])} is in both `pad` and `ragged`; name it in only one")
    return names


def pads(pad: Mapping[str, PadLike] | None) -> dict[str, Pad]:
    """A loader's `pad`, with a `Pad` in place of each bare length."""
    return {name: how if isinstance(how, Pad) else Pad(how) for name, how in (pad or {}).items()}


def shape_batch(
    batch: Batch, pad: Mapping[str, Pad], ragged: Collection[str], indices: Indices
) -> Batch:
    """Pad the fields in `pad`, and take those in `ragged` apart. `indices` name rows in errors."""
    names = batch.structure.names
    for argument, named in ("pad", pad), ("ragged", ragged):
        if unknown := [name for name in named if name not in names]:
            raise ValueError(
                f'`{argument}` names field "{unknown[0]}", but the batch has the fields {names}'
            )
    columns = list(batch.columns)
    for number, (name, column) in enumerate(zip(names, batch.columns, strict=True)):
        if name in pad:
            columns[number] = _pad(name, column, pad[name], indices)
        elif name in ragged and isinstance(column, np.ndarray):
            # Rows are copied, as JAX and TensorFlow fail on a view that is not aligned.
            columns[number] = Ragged(map(np.array, column))
    return Batch(batch.structure, columns)


def _checked_length(name: str, length: object) -> Length:
    if not isinstance(length, (tuple, list)):
        return None if length is None else integer(name, length, least=0)
    if not length:
        raise ValueError(f"{name} is empty; give a length, or None, for each axis to pad")
    return tuple(None if each is None else integer(name, each, least=0) for each in length)


def _pad(name: str, rows: Column, pad: Pad, indices: Indices) -> Padded:
    count = len(pad.axes)
    if not isinstance(rows, (np.ndarray, Ragged)) or rows[0].ndim == 0:
        raise StructureError(
            f"{describe(name)} cannot be padded, as its samples are not arrays with a length; "
            "take it out of `pad`"
        )
    if rows[0].ndim < count:
        raise StructureError(
            f"{describe(name)} has {rows[0].ndim} dimensions, but `pad` gives {count} lengths"
        )
    lengths = np.array([row.shape[:count] for row in rows], np.int64)
    longest = rows[int(lengths[:, 0].argmax())]
    fixed_or_longest = zip(pad.axes, lengths.max(axis=0).tolist(), strict=True)
    sizes = tuple(most if fixed is None else fixed for fixed, most in fixed_or_longest)
    if len(too_long := np.argwhere(lengths > sizes)):
        row, axis = too_long[0]
        raise StructureError(
            f"{describe(name)} of sample {indices[row]} has length {lengths[row, axis]}"
            f"{f' on axis {axis}' if count > 1 else ''}, but `pad` fixes it at {sizes[axis]}; "
            "raise that length, or shorten the sample in `read`"
        )
    values = np.zeros((len(rows), *sizes, *longest.shape[count:]), longest.dtype)
    if pad.value != 0:
        values[...] = _fill(name, pad.value, values.dtype)
    for padded, row, index in zip(values, rows, indices, strict=True):
        if not len(row):
            continue
        if row.shape[count:] != longest.shape[count:]:
            axes = "axis" if count == 1 else f"{count} axes"
            raise StructureError(
                f"{describe(name)} of sample {index} has shape {row.shape}, but another has "
                f"{longest.shape}. `pad` pads the first {axes} only; give it a tuple with a "
                "length for each axis up to the last that varies"
            )
        padded[tuple(map(slice, row.shape[:count]))] = row
    return Padded(values, lengths if isinstance(pad.length, tuple) else lengths[:, 0].copy())


def _fill(name: str, value: complex, dtype: np.dtype[Any]) -> NDArray[Any]:
    if (fill := held_as(value, dtype)) is not None:
        return fill
    raise StructureError(
        f"{describe(name)} is {dtype}, which cannot hold the fill value {value}; choose another "
        "value, or convert the field in `read`"
    )
