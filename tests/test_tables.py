"""Tables of pandas and Arrow as columns: each value is kept, or refused."""

import datetime
import decimal
import gc
import tracemalloc
import types

import datasets
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from dali_adapters.core import Loader, columns, subset

LARGE = 2**53 + 1


def whole(table, **options):
    source = columns(table)
    [batch] = Loader(source, batch_size=len(source), **options)
    return batch


def cells(table):
    return [row["x"] for row in columns(table)]


@pytest.mark.parametrize(
    "kind", [pa.table, pa.record_batch, pd.DataFrame, lambda x: datasets.Dataset.from_dict(x).data]
)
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


def test_two_columns_whose_names_only_print_alike_are_both_kept():
    batch = whole(pd.DataFrame([[1, 2]], columns=[0, "0"]))
    assert (batch[0].tolist(), batch["0"].tolist()) == ([1], [2])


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


@pytest.mark.parametrize("kind", [pa.array, lambda x: pa.chunked_array([x]), pd.Series, pl.Series])
def test_a_column_picks_a_subset_by_index_or_as_a_mask(kind):
    assert list(subset(range(3), kind([2, 0]))) == [2, 0]
    assert list(subset(range(3), kind([True, False, True]))) == [0, 2]


def in_lists(buffer):
    return pa.FixedSizeListArray.from_arrays(buffer, 2)


def first_x(table):
    return np.asarray(table["x"])[0]


# How to lay each over a NumPy buffer, and how to read the buffer's first number from it.
OVER_A_BUFFER = {
    "array": (pa.array, lambda array: array[0].as_py()),
    "chunks": (lambda buffer: pa.chunked_array([buffer]), lambda array: array[0].as_py()),
    "dictionary": (
        lambda buffer: pa.DictionaryArray.from_arrays([0], buffer),
        lambda a: a[0].as_py(),
    ),
    "table": (lambda buffer: pa.table({"x": buffer}), first_x),
    "record batch": (lambda buffer: pa.record_batch({"x": buffer}), first_x),
    "buffer": (pa.py_buffer, lambda buffer: buffer[0]),
    "tensor": (pa.Tensor.from_numpy, lambda tensor: tensor.to_numpy()[0]),
    "cell": (lambda buffer: in_lists(buffer)[0], lambda cell: cell[0].as_py()),
    "polars series": (pl.Series, lambda series: series[0]),
    "polars frame": (lambda buffer: pl.DataFrame({"x": buffer}), first_x),
    "pandas frame": (lambda buffer: pd.DataFrame({"x": buffer}, copy=False), first_x),
    "pandas index": (
        lambda buffer: pd.Series(0, pd.Index(buffer, copy=False)),
        lambda s: s.index[0],
    ),
    "pandas on arrow": (
        lambda b: pa.table({"x": b}).to_pandas(types_mapper=pd.ArrowDtype),
        first_x,
    ),
}


class Refilling:
    def __init__(self, wrap):
        self.wrap, self.buffer = wrap, np.zeros(4, int)

    def __len__(self):
        return 8

    def __getitem__(self, index):
        self.buffer[:] = index
        return self.wrap(self.buffer)


@pytest.mark.parametrize("name", OVER_A_BUFFER)
@pytest.mark.parametrize("is_stream", [True, False])
def test_a_source_may_refill_the_buffer_under_a_table(name, is_stream):
    wrap, read = OVER_A_BUFFER[name]
    items = Refilling(wrap)
    source = map(items.__getitem__, range(8)) if is_stream else items
    [batch] = Loader(source, collate=list, batch_size=8, read=lambda item: lambda: read(item))
    assert [later() for later in batch] == list(range(8))


@pytest.mark.parametrize("kind", [pa.table, pl.DataFrame])
def test_a_large_table_that_comes_with_each_row_is_copied_once_for_each_refill(kind):
    buffer = np.zeros(200_000, int)
    table = kind({"x": buffer})

    def rows():
        for buffer[:] in range(2):
            yield from (types.SimpleNamespace(table=table, row=row) for row in range(4))

    [kept] = Loader(rows, batch_size=8)
    assert [first_x(item.table) for item in kept] == [0] * 4 + [1] * 4
    assert len({np.asarray(item.table["x"]).ctypes.data for item in kept}) == 2


def test_that_copy_goes_with_its_epoch():
    table = pa.table({"x": np.zeros(200_000)})
    tracemalloc.start()
    try:
        for _ in range(3):
            assert list(Loader(lambda: [table], read=len, batch_size=1)) == [len(table)]
        gc.collect()
        assert tracemalloc.get_traced_memory()[0] < table.nbytes
    finally:
        tracemalloc.stop()


def test_a_table_that_cannot_be_refilled_or_that_records_share_is_not_copied():
    values = np.frombuffer(bytes(2**21), int)
    frame = pd.DataFrame({"x": values})
    item = types.SimpleNamespace(table=pa.table({"x": values}), frame=frame)
    [[kept]] = Loader(lambda: [item], batch_size=1)
    assert np.shares_memory(kept.table["x"], values)
    assert kept.frame is frame
