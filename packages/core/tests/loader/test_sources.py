import dataclasses

import numpy as np
import pytest

from dali_adapters.core import Loader, SampleError, columns


def test_columns_keep_their_rows_together(tmp_path):
    np.save(tmp_path / "x.npy", np.arange(40, dtype=np.int16).reshape(10, 4))
    tree = {
        "mapped": np.load(tmp_path / "x.npy", mmap_mode="r"),
        "strided": np.arange(30).reshape(3, 10).T,
        "swapped": np.arange(10, dtype=">f4"),
        "more": (list(range(10)), list("abcdefghij"), np.array(list("ABCDEFGHIJ"))),
        "ragged": [np.ones(n) for n in range(10)],
    }
    gathered = Loader(columns(tree), batch_size=4, shuffle=True, with_info=True)
    one_by_one = Loader(columns(tree), read=dict, batch_size=4, shuffle=True, with_info=True)
    for batch, info in [*gathered, *one_by_one]:
        rows = info.indices.tolist()
        assert type(batch["mapped"]) is np.ndarray
        assert batch["mapped"].flags.writeable
        assert batch["mapped"][:, 0].tolist() == [4 * row for row in rows]
        assert batch["strided"][:, 1].tolist() == [row + 10 for row in rows]
        assert batch["swapped"].tolist() == batch["more"][0].tolist() == rows
        assert batch["more"][1] == ["abcdefghij"[row] for row in rows]
        assert batch["more"][2] == [letter.upper() for letter in batch["more"][1]]
        assert [len(row) for row in batch["ragged"]] == rows


def test_columns_are_padded_to_a_full_last_batch():
    loader = Loader(columns(np.arange(5)), batch_size=4, last_batch="pad", with_info=True)
    batch, info = list(loader)[-1]
    assert (batch.tolist(), info.indices.tolist()) == ([4] * 4, [4, -1, -1, -1])


def test_read_cannot_edit_columns_through_its_item():
    def read(row):
        row += 1
        return row

    data = np.zeros((2, 3))
    assert next(iter(Loader(columns(data), read=read, batch_size=2))).all()
    assert not data.any()


def test_columns_of_unequal_length_or_without_rows_are_refused():
    with pytest.raises(ValueError, match="'x': 3, 'y': 4"):
        columns({"x": np.ones(3), "y": np.ones(4)})
    with pytest.raises(TypeError, match='field "name" is a str without rows'):
        columns({"x": np.ones(3), "name": "abc"})


def test_a_stream_that_refills_one_buffer_gives_each_value():
    def refill():
        sample = {"x": np.zeros(1, int), "tokens": [0]}
        for number in range(20):
            sample["x"][0] = sample["tokens"][0] = sample["n"] = number
            yield sample

    [batch] = Loader(refill, batch_size=20, shuffle=4)
    assert sorted(batch["n"].tolist()) == list(range(20))
    assert batch["x"][:, 0].tolist() == batch["tokens"][:, 0].tolist() == batch["n"].tolist()


def test_a_streams_items_keep_their_attributes_and_their_nested_values():
    @dataclasses.dataclass
    class Item:
        rows: list

    def refill():
        item = Item([[0]])
        for number in range(4):
            item.rows[0][0] = item.extra = number
            yield item

    [batch] = Loader(refill, read=lambda item: [item.rows[0][0], item.extra], batch_size=4)
    assert batch.tolist() == [[number] * 2 for number in range(4)]


class Sized:
    def __init__(self, declared, real):
        self.declared, self.real = declared, real

    def __len__(self):
        return self.declared

    def __iter__(self):
        return iter(range(self.real))


def test_a_stream_with_a_length_gives_the_loader_one():
    loader = Loader(Sized(10, 10), batch_size=4)
    assert len(loader) == len(list(loader)) == 3


@pytest.mark.parametrize(("real", "found"), [(9, "9"), (11, "more")])
def test_a_stream_that_breaks_its_length_is_an_error(real, found):
    with pytest.raises(ValueError, match=f"is 10, but it gave {found} items"):
        list(Loader(Sized(10, real), batch_size=4))


def test_an_error_in_a_stream_comes_after_the_batches_before_it():
    def numbers():
        yield from range(8)
        raise ConnectionError("gone")

    batches = iter(Loader(numbers, batch_size=4, max_errors=5))
    assert [next(batches).tolist() for _ in range(2)] == [[0, 1, 2, 3], [4, 5, 6, 7]]
    with pytest.raises(SampleError, match="sample 8 failed with ConnectionError: gone"):
        next(batches)


@pytest.mark.parametrize(
    "source", [[], range(0), iter([]), list, columns(np.ones((0, 2)))], ids=type
)
def test_an_empty_source_is_an_error(source):
    with pytest.raises(ValueError, match=r"empty.*at least one sample"):
        list(Loader(source, batch_size=2))


@pytest.mark.parametrize(
    ("source", "remedy"),
    [
        ("photos", r"image_folder\(path\)"),
        ({"x": np.ones(3)}, r"columns\(source\)"),
        (7, "len"),
        ({1, 2}, r"sorted\("),
        (lambda: 7, "must return an iterable"),
    ],
)
def test_what_is_no_source_is_refused_with_a_remedy(source, remedy):
    with pytest.raises(TypeError, match=remedy):
        list(Loader(source, batch_size=2))


@pytest.mark.parametrize("index", [5, -1, 1.0, True, [0, 1]])
def test_a_bad_index_from_a_sampler_is_an_error(index):
    with pytest.raises((IndexError, TypeError), match="the sampler gave"):
        list(Loader(range(5), batch_size=2, sampler=[0, index]))
