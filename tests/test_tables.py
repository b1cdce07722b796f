"""Tables of pandas and Arrow as columns: each value is kept, or refused."""

import datetime
import decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from dali_adapters.core import Loader, columns

LARGE = 2**53 + 1


def whole(table, **options):
    source = columns(table)
    [batch] = Loader(source, batch_size=len(source), **options)
    return batch


def cells(table):
    return [row["x"] for row in columns(table)]


@pytest.mark.parametrize("kind", [pa.table, pa.record_batch, pd.DataFrame])
def test_a_table_is_no_source_but_its_columns_give_rows(kind):
    table = kind({"x": [1, 2], "name": ["a", "b"]})
    with pytest.raises(TypeError, match=r"columns\(source\)"):
        Loader(table, batch_size=2)
    batch = whole(table)
    assert (batch["x"].tolist(), batch["name"]) == ([1, 2], ["a", "b"])


@pytest.mark.parametrize("options", [{}, {"read": dict, "processes": True}], ids=str)
def test_arrow_columns_keep_their_types_across_chunks_and_slices(options):
    blocks = np.arange(12, dtype=np.float32).reshape(3, 2, 2)
    piece = pa.table(
        {
            "id": pa.array([0, 2**64 - 1, 2], pa.uint64()),
            "flag": [True, False, True],
            "vector": pa.array([[0, 1], [2, 3], [4, 5]], pa.list_(pa.int16(), 2)),
            "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(blocks),
            "tokens": pa.array([[1], [], [2, 3]], pa.large_list(pa.int32())),
            "box": [{"left": n, "tag": {"name": str(n)}} for n in range(3)],
            "class": pa.array(["a", "b", "a"]).dictionary_encode(),
        }
    )
    batch = whole(pa.concat_tables([piece[1:], piece[:1]]), workers=1, **options)
    assert batch["id"].tolist() == [2**64 - 1, 2, 0]
    assert batch["flag"].tolist() == [False, True, True]
    assert (batch["vector"].dtype, batch["vector"].tolist()) == (np.int16, [[2, 3], [4, 5], [0, 1]])
    assert np.array_equal(batch["tensor"], blocks[[1, 2, 0]])
    assert [(row.dtype, row.tolist()) for row in batch["tokens"]] == [
        (np.int32, row) for row in ([], [2, 3], [1])
    ]
    assert (batch["box"]["left"].tolist(), batch["box"]["tag"]["name"]) == ([1, 2, 0], list("120"))
    assert batch["class"] == ["b", "a", "a"]


@pytest.mark.parametrize(
    "values",
    [
        [LARGE, None],
        [[LARGE, None], None],
        [{"a": LARGE}, None],
        [b"a\0", b""],
        [decimal.Decimal("0.10"), None],
        [datetime.datetime(2020, 1, 1, tzinfo=datetime.timezone(datetime.timedelta(hours=2)))],
    ],
    ids=str,
)
def test_arrow_values_that_numpy_would_change_are_kept(values):
    assert cells(pa.table({"x": values})) == values


@pytest.mark.parametrize("dtype", ["Int64", "UInt64", "int64[pyarrow]", "category"])
def test_integers_beside_missing_values_keep_their_digits(dtype):
    table = pd.DataFrame({"x": pd.array([LARGE, None], "Int64")}).astype(dtype)
    assert cells(table) == [LARGE, None]
    with pytest.raises(ValueError, match='"x" of sample 1: it is None'):
        whole(table)


def test_lists_in_an_arrow_backed_frame_keep_their_digits():
    table = pa.table({"x": [[LARGE, None]]}).to_pandas(types_mapper=pd.ArrowDtype)
    assert cells(table) == [[LARGE, None]]


def test_a_frame_as_one_field_is_a_matrix_unless_a_value_would_change():
    frame = pd.DataFrame({"id": [1, 2], "y": [0.5, 1.5]}, index=[1, 0])
    assert whole({"x": frame})["x"].tolist() == [[1, 0.5], [2, 1.5]]
    with pytest.raises(ValueError, match="column 'id' would change as float64"):
        columns({"x": frame.assign(id=LARGE)})


@pytest.mark.parametrize(
    "table",
    [pd.DataFrame([[1, 2]], columns=["a", "a"]), pa.table([[1], [2]], ["a", "a"])],
    ids=type,
)
def test_two_columns_of_one_name_are_refused(table):
    with pytest.raises(ValueError, match="2 columns named 'a'"):
        columns(table)


@pytest.mark.parametrize("kind", [dict, pd.DataFrame])
def test_a_column_of_dicts_gives_nested_fields_that_read_cannot_edit(kind):
    table = kind({"meta": [{"n": 1, "tag": "a"}, {"n": 2, "tag": "b"}], "y": [3, 4]})
    whole(table, read=lambda row: row["meta"].pop("n"))
    batch = whole(table)
    assert (batch["meta"]["n"].tolist(), batch["meta"]["tag"]) == ([1, 2], ["a", "b"])


def test_a_polars_frame_gives_its_columns():
    frame = pl.DataFrame({"x": [LARGE, None], "name": ["a", "b"], "meta": [{"n": 1}, {"n": 2}]})
    assert cells(frame) == [LARGE, None]
    batch = whole(frame.drop("x"))
    assert (batch["name"], batch["meta"]["n"].tolist()) == (["a", "b"], [1, 2])


def test_a_slice_of_an_arrow_table_reaches_a_worker_process_without_the_rest():
    table = pa.table({"x": np.arange(10**5)})

    def read(piece):
        return piece["x"][0].as_py(), piece.get_total_buffer_size() < 100

    pieces = (table.slice(row, 1) for row in range(2))
    [(rows, is_small)] = Loader(pieces, read=read, batch_size=2, processes=True, workers=1)
    assert (rows.tolist(), is_small.all()) == ([0, 1], True)
