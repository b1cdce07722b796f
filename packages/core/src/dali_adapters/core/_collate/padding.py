"""Pad the fields that the user named to one length."""

from collections.abc import Mapping

import numpy as np

from .._arrays.structure import StructureError, describe
from .batch import Batch, Column, Padded, Ragged
from .field import Indices


def pad_batch(batch: Batch, lengths: Mapping[str, int | None], indices: Indices) -> Batch:
    """Pad each field in `lengths` to its length there, or for None to that of its longest row."""
    names = batch.structure.names
    if unknown := [name for name in lengths if name not in names]:
        raise ValueError(f'`pad` names field "{unknown[0]}", but the batch has the fields {names}')
    columns = [
        _pad(name, column, lengths[name], indices) if name in lengths else column
        for name, column in zip(names, batch.columns, strict=True)
    ]
    return Batch(batch.structure, columns)


def _pad(name: str, rows: Column, length: int | None, indices: Indices) -> Padded:
    if not isinstance(rows, (np.ndarray, Ragged)) or rows[0].ndim == 0:
        raise StructureError(
            f"{describe(name)} cannot be padded, as its samples are not arrays with a length; "
            "take it out of `pad`"
        )
    lengths = np.array([len(row) for row in rows], np.int64)
    longest = rows[int(lengths.argmax())]
    length = len(longest) if length is None else length
    values = np.zeros((len(rows), length, *longest.shape[1:]), longest.dtype)
    for padded, row, index in zip(values, rows, indices, strict=True):
        if len(row) > length:
            raise StructureError(
                f"{describe(name)} of sample {index} has length {len(row)}, but `pad` fixes it at "
                f"{length}; raise that length, or shorten the sample in `read`"
            )
        if not len(row):
            continue
        if row.shape[1:] != longest.shape[1:]:
            raise StructureError(
                f"{describe(name)} of sample {index} has shape {row.shape}, but another has "
                f"{longest.shape}. `pad` pads the first axis only; move the one that varies there"
            )
        padded[: len(row)] = row
    return Padded(values, lengths)
