import dataclasses
import enum
from collections import OrderedDict, UserDict
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from dali_adapters.core import Loader, Padded, limits


class Photo(NamedTuple):
    image: np.ndarray
    label: int
    filename: str


@dataclasses.dataclass(frozen=True)
class Target:
    boxes: np.ndarray
    score: float

    def __post_init__(self):
        assert isinstance(self.score, float)


def batch_of(samples, **options):
    [batch] = Loader(samples, batch_size=len(samples), **options)
    return batch


def test_a_namedtuple_keeps_its_type_and_its_file_names():
    batch = batch_of([Photo(np.full((2, 2), i, np.uint8), i, f"{i}.jpg") for i in range(3)])
    assert type(batch) is Photo
    assert (batch.image.shape, batch.image.dtype) == ((3, 2, 2), np.uint8)
    assert batch.image[:, 0, 0].tolist() == batch.label.tolist() == [0, 1, 2]
    assert batch.filename == ["0.jpg", "1.jpg", "2.jpg"]


def test_nested_containers_come_out_as_they_went_in():
    def sample(i):
        return {"z": (i, Target(np.ones(2), i / 2)), "a": OrderedDict(k=i), "u": UserDict(k=i)}

    batch = batch_of([sample(1), sample(2)])
    assert list(batch) == ["z", "a", "u"]
    assert [type(value) for value in batch.values()] == [tuple, OrderedDict, UserDict]
    assert type(batch["z"][1]) is Target
    assert batch["z"][1].score.tolist() == [0.5, 1.0]
    assert batch["u"]["k"].tolist() == [1, 2]


def test_fields_are_matched_by_name_and_not_by_their_order():
    batch = batch_of([{"a": 1, "b": 2}, {"b": 20, "a": 10}])
    assert (batch["a"].tolist(), batch["b"].tolist()) == ([1, 10], [2, 20])


@pytest.mark.parametrize(
    ("leaves", "dtype"),
    [
        ([1, 2**40 + 5], np.int64),
        ([0.1, 0.2], np.float64),
        ([True, False], np.bool_),
        ([1, 2.5], np.float64),
        ([np.float32(0.5), 0], np.float32),
        ([np.uint8(1), 300], np.int64),
        ([1, 2.0], np.float64),
        ([1j, 2j], np.complex128),
        ([np.uint16(1), np.uint16(65535)], np.uint16),
        ([np.uint64(2**63), np.uint64(1)], np.uint64),
        ([[1, 2], [3, 4]], np.int64),
        ([[[1.5], [2]], [[3], [4]]], np.float64),
        (list(enum.IntEnum("Kind", "CAT DOG")), np.int64),
    ],
)
def test_numbers_become_one_array_of_the_same_values(leaves, dtype):
    # The later batches take the fast path.
    for batch in Loader(leaves * 3, batch_size=2):
        assert (batch.dtype, batch.tolist()) == (dtype, leaves)


@pytest.mark.parametrize("batch_size", [1, 2])
@pytest.mark.parametrize(
    ("leaves", "message"),
    [
        ([1, 2**63], "does not fit int64"),
        ([[1], [2**70]], "does not fit int64"),
        ([[1, 1], [-1, 2**63]], "does not fit int64"),
        ([0.5, 2**53 + 1], "would change as float64"),
        ([[0.5, 1], [0.5, 2**53 + 1]], "would change as a float"),
        ([1, None], "it is None, but earlier samples hold numbers"),
        (["a", 1], "it is a int, but earlier samples hold other objects"),
        ([1, {"y": 1}], "it is a dict, but in the first sample it is a single value"),
        ([np.ones((1, 4)), np.ones((1, 4, 1))], "3 dimensions, but earlier samples have 2"),
        ([np.ones(2, "f4"), np.ones(2, "u1")], "uint8, but earlier samples are float32"),
        ([np.ones(2), np.ma.masked_less([1.0, 2.0], 2)], "would lose its mask"),
    ],
)
def test_a_value_that_does_not_fit_its_field_is_named(leaves, message, batch_size):
    loader = Loader([{"t": {"x": leaf}} for leaf in leaves], batch_size=batch_size)
    with pytest.raises(ValueError, match=f'field "t.x" of sample 1: .*{message}'):
        list(loader)


@pytest.mark.parametrize(
    ("odd", "message"),
    [
        ({"a": 1}, 'lacks field "b"'),
        ({"a": 1, "b": 2, "c": 3}, 'has the extra field "c"'),
        ((1, 2), "it is a tuple"),
        (None, "it is a NoneType"),
    ],
)
def test_a_sample_of_another_structure_is_named_after_the_batches_before_it(odd, message):
    batches = iter(Loader([{"a": 1, "b": 2}] * 5 + [odd], batch_size=2))
    assert [len(next(batches)["a"]) for _ in range(2)] == [2, 2]
    with pytest.raises(ValueError, match=f"sample 5 differs in structure.*{message}.*Give every"):
        next(batches)


@pytest.mark.parametrize(
    "leaves",
    [
        [Path("a"), Path("b")],
        [b"\0", b""],
        [None, "a"],
        [object(), object()],
        [[], ["red", "green"]],
        [[{"id": 1}], [{"id": 2}, {"id": 3}]],
    ],
)
def test_other_objects_come_as_a_list(leaves):
    assert batch_of([{"x": leaf} for leaf in leaves]) == {"x": leaves}


def test_strided_and_byte_swapped_arrays_keep_their_values():
    base = np.arange(12, dtype=">i4").reshape(3, 4)
    batch = batch_of([base.T, base.T[::-1]])
    assert batch.dtype.isnative
    assert batch.tolist() == [base.T.tolist(), base.T[::-1].tolist()]


BOXES = [{"target": {"boxes": np.full((n, 4), n, np.float32)}} for n in (1, 2, 3)]


def test_arrays_of_different_shapes_come_as_a_list():
    boxes = batch_of(BOXES)["target"]["boxes"]
    assert type(boxes) is list
    assert [row.shape for row in boxes] == [(1, 4), (2, 4), (3, 4)]


@pytest.mark.parametrize(("length", "width"), [(None, 3), (5, 5)])
def test_pad_fills_with_zeros_and_gives_the_lengths(length, width):
    boxes = batch_of(BOXES, pad={"target.boxes": length})["target"]["boxes"]
    assert type(boxes) is Padded
    assert (boxes.values.shape, boxes.values.dtype) == ((3, width, 4), np.float32)
    assert boxes.lengths.tolist() == [1, 2, 3]
    assert boxes.values[:, :, 0].tolist() == [[n] * n + [0] * (width - n) for n in (1, 2, 3)]


def test_an_empty_list_takes_the_type_and_rank_of_its_field():
    samples = [{"b": []}, {"b": [[1, 2, 3, 4]]}]
    empty, _ = batch_of(samples)["b"]
    assert (empty.shape, empty.dtype) == ((0, 4), np.int64)
    assert batch_of(samples, pad={"b": None})["b"].lengths.tolist() == [0, 1]


def test_a_batch_of_empty_lists_keeps_the_trailing_shape_of_its_field():
    samples = [{"b": [[1, 2, 3, 4]]}, {"b": []}]
    shapes = [batch["b"].values.shape for batch in Loader(samples, batch_size=1, pad={"b": 2})]
    assert shapes == [(1, 2, 4), (1, 2, 4)]


@pytest.mark.parametrize(
    ("samples", "pad", "message"),
    [
        (BOXES, {"target.boxes": 2}, "sample 2 has length 3, but `pad` fixes it at 2"),
        (BOXES, {"boxes": None}, r"names field \"boxes\".*\['target.boxes'\]"),
        ([{"x": "a"}], {"x": None}, 'field "x" cannot be padded'),
        ([{"x": np.ones((2, 1))}, {"x": np.ones((1, 3))}], {"x": None}, "first axis only"),
    ],
)
def test_pad_never_cuts_or_guesses(samples, pad, message):
    with pytest.raises(ValueError, match=message):
        batch_of(samples, pad=pad)


@pytest.mark.parametrize("batch_size", [1, 2])
def test_editing_a_batch_changes_neither_the_source_nor_another_field(batch_size):
    arrays, tags = [np.zeros(1), np.zeros(2)], ["cat"]
    source = [{"a": array, "b": array, "tags": tags} for array in arrays]
    for batch in Loader(source, batch_size=batch_size):
        batch["a"][0] += 1
        batch["tags"][0].append("dog")
        assert not batch["b"][0].any()
    assert not any(array.any() for array in arrays)
    assert tags == ["cat"]


def test_memory_is_used_again_only_when_its_last_view_is_gone():
    loader = Loader(range(60), read=lambda i: np.full(50_000, i, np.uint8), batch_size=2)
    kept, addresses = [], set()
    for number, batch in enumerate(loader):
        addresses.add(batch.ctypes.data)
        if number % 10 == 0:
            kept.append(np.from_dlpack(batch[1, :3]))
    assert [view.tolist() for view in kept] == [[1] * 3, [21] * 3, [41] * 3]
    assert len(addresses) < 12
    assert all(address % 64 == 0 for address in addresses)


def test_a_cyclic_sample_is_a_clear_error():
    mapping, items = {}, []
    mapping["self"] = mapping
    items.append(items)
    with pytest.raises(ValueError, match='field "self" contains itself'):
        batch_of([mapping])
    with pytest.raises(ValueError, match=r'field "x" of sample 0: .*contains itself'):
        batch_of([{"x": items}])


def test_the_nesting_limit_is_named_and_can_be_raised(monkeypatch):
    sample = 1
    for _ in range(40):
        sample = (sample,)
    with pytest.raises(ValueError, match=r"more than 32 levels.*limits.max_depth"):
        batch_of([sample])
    monkeypatch.setattr(limits, "max_depth", 50)
    assert str(batch_of([sample])) == "(" * 40 + "array([1])" + ",)" * 40


def test_collate_replaces_the_default_and_its_arrays_are_the_callers():
    source = [np.zeros(2), np.zeros(3)]
    batch = batch_of(source, collate=lambda samples: {"rows": samples, "count": len(samples)})
    assert batch["count"] == 2
    batch["rows"][1] += 1
    assert not source[1].any()


def test_after_sees_what_would_be_yielded():
    assert batch_of([1, 2], with_info=True, after=lambda pair: pair[0][pair[1].mask].sum()) == 3
