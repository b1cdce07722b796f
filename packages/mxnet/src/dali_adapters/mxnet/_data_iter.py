"""A loader behind the protocol of MXNet's `Module`."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from dali_adapters.core import BatchInfo
from dali_adapters.core.adapter import BaseLoader, Structure, describe, get_adapter, rng_caller

from ._import import mx

_Choice = str | Mapping[str, str] | None


class DataIter(mx.io.DataIter):  # type: ignore[misc]
    """Gives one epoch from each `reset` or `iter` on. See `Loader.data_iter`."""

    def __init__(
        self, loader: BaseLoader, data: _Choice, label: _Choice, dtype: DTypeLike | None
    ) -> None:
        if loader.batch_size is None:
            raise ValueError(
                "a Module needs one number of rows, but `batches` may differ in size; pass "
                "`batch_size`, with `sampler` for the order, or iterate over the loader with Gluon"
            )
        super().__init__(loader.batch_size)
        self._dtype = None if dtype is None else np.dtype(dtype)
        # A shallow copy shares the loader's position and threads, but can always ask for the mask.
        self._loader = object.__new__(type(loader))
        vars(self._loader).update(vars(loader), with_info=True, after=partial(_after, loader))
        self._epoch: Iterator[Any] | None = None
        self._batch: Any = None

        peeked = self._loader.peek()
        if not peeked:
            raise ValueError('the loader gives no batch; lower batch_size, or do not use "drop"')
        self._data, self._label = _choose(peeked[0][0], data, label)
        first = self._data_batch(*peeked[0])
        self.provide_data, self.provide_label = first.provide_data, first.provide_label

    def __iter__(self) -> "DataIter":
        self.reset()
        return self

    def reset(self) -> None:
        """Let the next batch begin an epoch."""
        self._epoch = None

    def iter_next(self) -> bool:
        """Move to the next batch, if the epoch has one."""
        self._epoch = self._epoch or iter(self._loader)
        step = next(self._epoch, None)
        self._batch = step and self._data_batch(*step)
        return step is not None

    def next(self) -> Any:
        """The next `DataBatch`."""
        if not self.iter_next():
            raise StopIteration
        return self._batch

    def getdata(self) -> Any:
        """The current batch's data."""
        return self._batch.data

    def getlabel(self) -> Any:
        """The current batch's labels."""
        return self._batch.label

    def getindex(self) -> Any:
        """The source indices of the current batch's rows, -1 for filler."""
        return self._batch.index

    def getpad(self) -> Any:
        """How many of the current batch's last rows are filler."""
        return self._batch.pad

    def _data_batch(self, batch: Any, info: BatchInfo) -> Any:
        fields, indices = _fields(batch), info.indices.asnumpy()
        data, label = (
            {name: self._input(field, fields[field], indices) for name, field in chosen.items()}
            for chosen in (self._data, self._label)
        )
        real = indices[indices >= 0]
        pad = self.batch_size - len(real)
        return mx.io.DataBatch(
            data=list(data.values()),
            label=list(label.values()),
            pad=pad,
            index=np.pad(real, (0, pad), constant_values=-1),
            provide_data=[mx.io.DataDesc(name, a.shape, a.dtype) for name, a in data.items()],
            provide_label=[mx.io.DataDesc(name, a.shape, a.dtype) for name, a in label.items()],
        )

    def _input(self, field: str, array: Any, indices: NDArray[np.int64]) -> Any:
        """`array` with `batch_size` rows, of which the real ones come first."""
        if not isinstance(array, mx.nd.NDArray) or array.shape[:1] != indices.shape:
            raise ValueError(
                f"{describe(field)} must be one array with a row for each of the {len(indices)} "
                "samples; if their shapes differ, name it in `pad`, and not in `ragged`"
            )
        real = np.flatnonzero(indices >= 0)
        if len(real) < self.batch_size:
            adapter = get_adapter("mxnet")
            rows = np.resize(real if len(real) else 0, self.batch_size)
            array = adapter.from_numpy(adapter.to_numpy(array)[rows], adapter.gpu_of(array))
        return array if self._dtype is None else _cast(field, array, self._dtype)


def _after(
    loader: BaseLoader, step: tuple[Any, BatchInfo], rng: np.random.Generator
) -> tuple[Any, BatchInfo]:
    """Call the user's `after` with what it expects, and keep the info whatever it returns."""
    if loader.after is None:
        return step
    value, with_rng = step if loader.with_info else step[0], rng_caller(loader.after)
    result = with_rng(value, rng) if with_rng else loader.after(value)
    if type(result) is tuple and len(result) == 2 and isinstance(result[1], BatchInfo):
        return result
    return result, step[1]


def _fields(batch: Any) -> dict[str, Any]:
    structure = Structure(batch)
    return dict(zip(structure.names, structure.leaves(batch), strict=True))


def _choose(batch: Any, data: _Choice, label: _Choice) -> tuple[dict[str, str], dict[str, str]]:
    """The field for each input of the symbol: its data, and its labels."""
    fields = _fields(batch)
    if label is None:
        is_pair = isinstance(batch, tuple) and len(batch) == len(fields) == 2
        guess = "label" if "label" in fields or not is_pair else list(fields)[1]
        is_data = guess in _named("data", data or {}).values()
        label = guess if _holds_arrays(fields.get(guess)) and not is_data else {}
    labels = _named("softmax_label", label)
    if data is None:
        rest = [n for n, leaf in fields.items() if _holds_arrays(leaf) and n not in labels.values()]
        data = rest[0] if len(rest) == 1 else {name: name for name in rest}
    inputs = _named("data", data)
    for field in (*inputs.values(), *labels.values()):
        if field not in fields:
            raise ValueError(f'there is no field "{field}"; the batch has {list(fields)}')
    if not inputs:
        raise ValueError(f"none of the fields {list(fields)} is left as data; name one in `data`")
    return inputs, labels


def _named(default: str, choice: str | Mapping[str, str]) -> dict[str, str]:
    return {default: choice} if isinstance(choice, str) else dict(choice)


def _holds_arrays(leaf: Any) -> bool:
    return isinstance(leaf[0] if isinstance(leaf, list) and leaf else leaf, mx.nd.NDArray)


def _cast(field: str, array: Any, dtype: np.dtype[Any]) -> Any:
    if array.dtype == dtype:
        return array
    result = array.astype(dtype)
    if not np.can_cast(array.dtype, dtype):
        before, after = array.asnumpy(), result.asnumpy()
        if before.dtype.kind == dtype.kind == "f":
            changed = np.isfinite(before) != np.isfinite(after)
        else:
            with np.errstate(invalid="ignore"):
                changed = (after != before) | (after.astype(before.dtype) != before)
        if changed.any():
            raise ValueError(
                f"{describe(field)} holds {before[changed][0]}, which would change as {dtype}; "
                "pass dtype=None to keep each field's type"
            )
    return result
