"""One field of a batch: the spec that describes it, and the arrays that carry it into tf.data."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from .._text import TEXT_TYPES, encoded

Values = NDArray[Any] | list[NDArray[Any]]
"""One array, or one for each row if their shapes differ. Text is `bytes` in an object array."""


class Form(NamedTuple):
    """The type and the shapes that a field had in one batch."""

    dtype: np.dtype[Any]
    rows: int | None
    """None for a scalar."""

    shapes: set[tuple[int, ...]]
    """Those of its rows."""

    is_list: bool = False
    """Whether it was a list, even if its rows had one shape."""


def values_of(field: Any) -> Values:
    """A field on the host. Shares the memory of a CPU tensor."""
    if isinstance(field, (list, tuple)) and field:
        rows = [values_of(row) for row in field]
        arrays = [row for row in rows if isinstance(row, np.ndarray)]
        if len(arrays) < len(rows) or len({(a.dtype, a.ndim) for a in arrays if a.size}) > 1:
            raise TypeError("it is a list whose items are not rows of one type and rank")
        full = next((array for array in arrays if array.size), arrays[0])
        arrays = [array.astype(full.dtype, copy=False) for array in arrays]
        return np.stack(arrays) if len({array.shape for array in arrays}) == 1 else arrays
    if isinstance(field, TEXT_TYPES):
        return np.array(encoded(field), object)
    if isinstance(field, tf.Tensor):
        return np.asarray(field)
    if not isinstance(field, (np.ndarray, np.generic, tf.Variable, int, float, complex, list)):
        raise TypeError(f"it holds a {type(field).__name__}, which is neither numbers nor text")
    array = np.asarray(field)
    return values_of(array.tolist()) if array.dtype.kind in "OSUT" else array


def form_of(values: Values) -> Form:
    """What a spec must allow for `values`."""
    if isinstance(values, list):
        return Form(values[0].dtype, len(values), {row.shape for row in values})
    return Form(values.dtype, len(values) if values.ndim else None, {values.shape[1:]})


def infer_spec(
    forms: Sequence[Form], *, rows: int | None, prefer_ragged: bool, lengths_vary: bool = False
) -> tf.TypeSpec:
    """The narrowest spec for all `forms`, with `rows` as the size of the batch.

    Rows that differ within a batch are ragged. With `prefer_ragged`, so are those that differ
    only from one batch to the next. `lengths_vary` declares that their first axis does.
    """
    # An empty list has no type or trailing shape of its own.
    typed = [form for form in forms if any(shape[:1] != (0,) for shape in form.shapes)] or forms
    dtype = tf.as_dtype(np.result_type(*(form.dtype for form in typed)))
    if all(form.rows is None for form in forms):
        return tf.TensorSpec([], dtype)
    shapes = {shape for form in forms for shape in form.shapes}
    full = {shape for shape in shapes if shape[:1] != (0,)} or shapes
    if len(set(map(len, full))) > 1:
        return tf.TensorSpec(None, dtype)
    sizes = [set(axis) for axis in zip(*full, strict=True)]
    if sizes and (lengths_vary or full != shapes):
        sizes[0] |= {0, 1}
    dims = [axis.pop() if len(axis) == 1 else None for axis in sizes]
    if None in dims and (prefer_ragged or any(len(form.shapes) > 1 for form in forms)):
        ragged_rank = len(dims) - dims[::-1].index(None)
        shape = [rows, *[None] * ragged_rank, *dims[ragged_rank:]]
        return tf.RaggedTensorSpec(shape, dtype, ragged_rank)
    return tf.TensorSpec([rows, *dims], dtype)


def carriers(spec: tf.TypeSpec) -> tuple[tf.TensorSpec, ...]:
    """The dense tensors that carry a field: itself, or its values and each level's row lengths."""
    if isinstance(spec, tf.TensorSpec):
        return (spec,)
    values = tf.TensorSpec([None, *spec.shape[spec.ragged_rank + 1 :]], spec.dtype)
    outermost = tf.TensorSpec(spec.shape[:1], spec.row_splits_dtype)
    inner = [tf.TensorSpec([None], spec.row_splits_dtype)] * (spec.ragged_rank - 1)
    return (values, outermost, *inner)


def pack(values: Values, spec: tf.TypeSpec) -> tuple[NDArray[Any], ...] | None:
    """The arrays for `carriers`, or None if `values` do not fit `spec` unchanged."""
    if isinstance(spec, tf.TensorSpec):
        if isinstance(values, list):
            if len({row.shape for row in values}) > 1:
                return None
            values = np.stack(values) if values else np.empty([0, *_least(spec.shape[1:])])
        array = _cast(values, spec.dtype) if spec.shape.is_compatible_with(values.shape) else None
        return None if array is None else (array,)
    if isinstance(values, np.ndarray) and values.ndim < 2:
        return None
    row_shape, levels = spec.shape[1:], spec.ragged_rank
    trailing = _least(row_shape[levels:])
    nothing = np.empty([*[0] * levels, *trailing], spec.dtype.as_numpy_dtype)
    rows = [row if len(row) else nothing for row in values]
    fit = all(row is nothing or row_shape.is_compatible_with(row.shape) for row in rows)
    if not fit or not spec.shape[:1].is_compatible_with([len(rows)]):
        return None
    parts = [row.reshape(math.prod(row.shape[:levels]), *trailing) for row in rows if len(row)]
    flat = _cast(np.concatenate(parts) if parts else np.empty([0, *trailing]), spec.dtype)
    sizes = np.array([row.shape[:levels] for row in rows], spec.row_splits_dtype.as_numpy_dtype)
    sizes = sizes.reshape(len(rows), levels)
    lengths = [np.repeat(sizes[:, level], sizes[:, :level].prod(1)) for level in range(levels)]
    return None if flat is None else (flat, *lengths)


def unpack(tensors: Sequence[tf.Tensor]) -> Any:
    """The field that some `carriers` hold."""
    values, *lengths = tensors
    if not lengths:
        return values
    return tf.RaggedTensor.from_nested_row_lengths(values, lengths, validate=False)


def _least(shape: tf.TensorShape) -> list[int]:
    return [size or 0 for size in shape.as_list()] if shape.rank else []


def _cast(array: NDArray[Any], dtype: tf.DType) -> NDArray[Any] | None:
    """`array` as `dtype`, or None if that would change a value."""
    wanted = np.dtype(dtype.as_numpy_dtype)
    if array.dtype == wanted or not array.size:
        return array.astype(wanted, copy=False)
    if {"O", "c"} & {array.dtype.kind, wanted.kind}:
        return None
    with np.errstate(all="ignore"):
        cast = array.astype(wanted)
        kept = (cast == array) & (cast.astype(array.dtype) == array)
    return cast if (kept | ((cast != cast) & (array != array))).all() else None
