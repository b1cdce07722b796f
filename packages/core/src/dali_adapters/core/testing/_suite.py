"""The promises of a loader that depend on its adapter."""

import copy
import gc
import json
import pickle
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pytest
from numpy.typing import NDArray

from .._arrays.classify import classify
from .._arrays.convert import convert
from .._arrays.registry import get_adapter
from .._collate.batch import Padded
from .._loader.loader import BaseLoader, Loader

_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_DTYPES = ["bool", *_INTEGERS, "float16", "float32", "float64", "complex64", "complex128"]
# Batches with rows this long are made in memory that the core uses again.
_LONG = 20_000


class _Pair(NamedTuple):
    left: Any
    right: Any


@dataclass
class _Record:
    pair: _Pair
    extras: dict[str, Any]


class AdapterSuite:
    """Subclass this in a test file, under a name that starts with ``Test``, and set `framework`.

    The other attributes declare where the framework differs from NumPy, and the suite checks
    each declaration. The methods that are not tests say how to look at one of its arrays.
    """

    framework: ClassVar[str]
    """The name under which the adapter is registered."""

    device: ClassVar[str] = "cpu"
    """The loaders' `device`."""

    widens: ClassVar[Mapping[str, str]] = {}
    """Types that arrive as another that holds all their values, such as ``{"int16": "int32"}``."""

    narrows: ClassVar[Mapping[str, str]] = {}
    """Types that arrive as a smaller one. A value beyond its range must be an error."""

    refuses: ClassVar[Set[str]] = frozenset()
    """Types that are an error, which names the field and the type."""

    def loader(self, source: Any, **options: Any) -> BaseLoader:
        """The loader under test. Override this to test a subclass of `BaseLoader`."""
        return Loader(source, framework=self.framework, device=self.device, **options)

    def as_numpy(self, array: Any) -> NDArray[Any]:
        """The values as the framework itself gives them, without the adapter."""
        return np.asarray(array)

    def as_strings(self, field: Any) -> list[str]:
        """The rows of a text field."""
        assert type(field) is list
        return field

    def address(self, array: Any) -> int:
        """Where the array's first element is."""
        return int(get_adapter(self.framework).to_numpy(array).ctypes.data)

    def edit(self, array: Any) -> None:
        """Change the values in place, if the framework can."""
        array += 1

    @pytest.mark.parametrize("dtype", _DTYPES)
    def test_a_type_is_kept_or_does_what_is_declared(self, dtype: str) -> None:
        arrives_as = self._arrives_as(dtype)
        values = _extremes(self.narrows.get(dtype, dtype)).astype(dtype)
        samples = [{"value": values}, {"value": values[::-1]}]
        if dtype in self.refuses:
            with pytest.raises((TypeError, ValueError), match=f'field "value".*{dtype}'):
                self._batches(samples, batch_size=2)
            return
        [batch] = self._batches(samples, batch_size=2)
        found = self._values(batch["value"])
        assert found.dtype == arrives_as
        # As Python numbers, which compare exactly across types.
        assert found.tolist() == [values.tolist(), values[::-1].tolist()]

    def test_a_value_beyond_a_narrowed_type_is_an_error_that_names_the_field(self) -> None:
        for dtype in self.narrows:
            extremes = _extremes(dtype)
            for value in filter(None, extremes[[0, -1]]):
                with pytest.raises((TypeError, ValueError), match=r'field "outer\.value"'):
                    self._batches([{"outer": {"value": value}}], batch_size=1)

    def test_python_numbers_become_one_array(self) -> None:
        samples = [{"int": row, "float": row / 2, "list": [row, -row]} for row in range(3)]
        [batch] = self._batches(samples, batch_size=3)
        assert self._values(batch["int"]).dtype == self._arrives_as("int64")
        for name, field in batch.items():
            assert self._values(field).tolist() == [sample[name] for sample in samples]

    def test_nan_and_infinity_are_kept(self) -> None:
        values = [float("nan"), float("inf"), float("-inf")]
        [batch] = self._batches(values, batch_size=3)
        np.testing.assert_array_equal(self._values(batch), values)

    def test_what_goes_in_comes_out(self) -> None:
        samples = [
            _Record(_Pair(_row(row), (row, -row)), {"name": f"né {row}", "nothing": None})
            for row in range(3)
        ]
        [batch] = self._batches(samples, batch_size=3)
        assert (type(batch), type(batch.pair), type(batch.pair.right)) == (_Record, _Pair, tuple)
        assert list(batch.extras) == ["name", "nothing"]
        self._assert_rows(batch.pair.left, range(3))
        assert self._values(batch.pair.right[1]).tolist() == [0, -1, -2]
        assert self.as_strings(batch.extras["name"]) == ["né 0", "né 1", "né 2"]
        assert batch.extras["nothing"] == [None] * 3

    def test_rows_of_different_shapes_are_a_list_of_arrays(self) -> None:
        boxes = [np.full((count, 4), count, np.float32) for count in (2, 0, 3)]
        [batch] = self._batches(boxes, batch_size=3)
        [declared] = self._batches(boxes[2:] * 2, batches=[[0, 1]], ragged=[""])
        assert type(batch) is type(declared) is list
        for found, wanted in zip(batch + declared, boxes + boxes[2:] * 2, strict=True):
            np.testing.assert_array_equal(self._values(found), wanted, strict=True)

    def test_pad_gives_zero_filled_values_and_lengths(self) -> None:
        samples = [{"words": [7] * count} for count in (1, 3)]
        [batch] = self._batches(samples, batch_size=2, pad={"words": 4})
        assert type(batch["words"]) is Padded
        assert self._values(batch["words"].values).tolist() == [[7, 0, 0, 0], [7, 7, 7, 0]]
        assert self._values(batch["words"].lengths).tolist() == [1, 3]

    def test_the_frameworks_arrays_are_sample_fields(self) -> None:
        samples = convert([_row(row) for row in range(3)], self.framework)
        assert {classify(sample).framework for sample in samples} == {self.framework}
        with Loader(samples, batch_size=3) as loader:
            [batch] = loader
        np.testing.assert_array_equal(batch, [_row(row) for row in range(3)])
        self._assert_rows(self._batches(samples, batch_size=3)[0], range(3))

    def test_convert_copies_in_both_directions(self) -> None:
        original = _row(1, _LONG)
        native = convert(original, self.framework)
        back = convert(native, "numpy")
        original += 5
        np.testing.assert_array_equal(back, _row(1, _LONG), strict=True)
        back += 5
        np.testing.assert_array_equal(self._values(native), _row(1, _LONG), strict=True)

    @pytest.mark.parametrize("with_graph", [False, True])
    def test_a_batch_is_never_overwritten(self, with_graph: bool) -> None:
        samples = [{"x": _row(row, _LONG)} for row in range(12)]
        with self.loader(samples, batch_size=2, graph=_graph() if with_graph else None) as loader:
            kept = list(loader)
            gc.collect()
            for sample in samples:
                sample["x"] += 100
            assert sum(1 for _ in loader) == len(kept) == 6
        for step, batch in enumerate(kept):
            self._assert_rows(batch["x"], [2 * step, 2 * step + 1], _LONG)

    @pytest.mark.parametrize("with_graph", [False, True])
    def test_an_edit_changes_neither_the_source_nor_another_field(self, with_graph: bool) -> None:
        row = _row(0, _LONG)
        graph = _graph() if with_graph else None
        [batch] = self._batches([{"x": row, "twin": row}], batch_size=1, graph=graph)
        self.edit(batch["x"])
        self._assert_rows(batch["twin"], [0], _LONG)
        np.testing.assert_array_equal(row, _row(0, _LONG))

    def test_a_dense_graph_output_arrives_without_a_copy(
        self, monkeypatch: pytest.MonkeyPatch
    ) -> None:
        graph = _graph()
        from .._dali.graph.runner import Runner

        run, made = Runner.outputs, []

        def recording(*arguments: Any) -> Any:
            # Keeping DALI's outputs alive keeps a copy from taking their address.
            made.extend(outputs := run(*arguments))
            return outputs

        monkeypatch.setattr(Runner, "outputs", recording)
        [batch] = self._batches([{"x": _row(row)} for row in range(4)], batch_size=4, graph=graph)
        self._assert_rows(batch["x"], range(4))
        # Of two fields that DALI computed as one, the other must be a copy.
        assert made[0][0].data_ptr() in map(self.address, batch.values())

    def test_every_epoch_is_whole_and_in_the_order_that_numpy_gets(self) -> None:
        options: dict[str, Any] = {"batch_size": 4, "shuffle": True, "seed": 3}
        with self.loader(range(10), **options) as loader, Loader(range(10), **options) as plain:
            for each in (loader, plain):
                next(iter(each))
            for _ in range(2):
                epoch = [self._values(batch).tolist() for batch in loader]
                assert epoch == [batch.tolist() for batch in plain]
                assert [len(batch) for batch in epoch] == [4, 4, 2]
            assert len(loader) == 3

    def test_info_marks_the_filler_rows(self) -> None:
        _, (batch, info) = self._batches(range(6), batch_size=4, last_batch="pad", with_info=True)
        assert self._values(batch).shape == (4,)
        assert self._values(info.mask).dtype == self._arrives_as("bool")
        assert self._values(info.mask).tolist() == [True, True, False, False]
        assert self._values(info.indices).tolist() == [4, 5, -1, -1]
        assert info.epoch == 0

    def test_a_state_saved_under_numpy_resumes_here_and_back(self) -> None:
        options: dict[str, Any] = {"shuffle": True, "seed": 5}
        with (
            Loader(range(11), batch_size=2, **options) as plain,
            self.loader(range(11), batch_size=3, **options) as loader,
        ):
            order = np.concatenate(list(plain)).tolist()
            plain.set_epoch(0)
            seen = next(iter(plain)).tolist()
            loader.load_state_dict(json.loads(json.dumps(plain.state_dict())))
            seen += self._values(next(iter(loader))).tolist()
            plain.load_state_dict(json.loads(json.dumps(loader.state_dict())))
            assert seen + np.concatenate(list(plain)).tolist() == order

    def test_a_copy_in_mid_epoch_goes_on_where_the_loader_stands(self) -> None:
        with self.loader(range(6), batch_size=2) as loader:
            batches = iter(loader)
            next(batches)
            for twin in (copy.deepcopy(loader), pickle.loads(pickle.dumps(loader))):
                with twin:
                    assert twin.state_dict() == loader.state_dict()
                    assert [self._values(batch).tolist() for batch in twin] == [[2, 3], [4, 5]]

    def _batches(self, source: Any, **options: Any) -> list[Any]:
        with self.loader(source, **options) as loader:
            return list(loader)

    def _arrives_as(self, dtype: str) -> np.dtype[Any]:
        return np.dtype({**self.widens, **self.narrows}.get(dtype, dtype))

    def _values(self, array: Any) -> NDArray[Any]:
        """The values of a native array, on which the adapter and the framework must agree."""
        adapter = get_adapter(self.framework)
        assert isinstance(array, adapter.array_types)
        values = self.as_numpy(array)
        np.testing.assert_array_equal(adapter.to_numpy(array), values, strict=True)
        return values

    def _assert_rows(self, array: Any, rows: Sequence[int], length: int = 6) -> None:
        wanted = np.stack([_row(row, length) for row in rows])
        np.testing.assert_array_equal(self._values(array), wanted, strict=True)


def _row(number: int, length: int = 6) -> NDArray[np.float32]:
    return np.arange(length, dtype=np.float32).reshape(2, -1) + np.float32(number * length)


def _extremes(dtype: str) -> NDArray[Any]:
    """Values that only a type with the whole range and precision of `dtype` holds, ascending."""
    if dtype == "bool":
        return np.array([False, True, True])
    if dtype in _INTEGERS:
        whole = np.iinfo(dtype)
        return np.array([whole.min, 1, whole.max - 1, whole.max], dtype)
    real = np.finfo(np.dtype(dtype))
    values = np.array([real.min, real.tiny, 1 + real.eps, real.max], dtype)
    if values.dtype.kind == "c":
        values.imag = values.real
    return values


def _graph() -> Any:
    """A graph in which DALI computes ``x``, unchanged, and gives it under two names."""
    pytest.importorskip("nvidia.dali", reason="a graph needs DALI")

    def graph(sample: dict[str, Any]) -> dict[str, Any]:
        computed = sample["x"].gpu() * 1
        return {"x": computed, "twin": computed}

    return graph
