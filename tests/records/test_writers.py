"""Each format as its own writer writes it. MXNet's is tested in its package."""

import io
import os
import subprocess

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
import webdataset
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

from dali_adapters.core import (
    Blocks,
    Loader,
    SampleError,
    ShardError,
    limits,
    parquet,
    tar_shards,
    tfrecords,
    vision,
)
from dali_adapters.core._cli.main import main


def png(value):
    file = io.BytesIO()
    Image.new("RGB", (9, 7), (value, 0, 0)).save(file, "PNG")
    return file.getvalue()


def test_tar_samples_are_those_that_webdataset_reads():
    with webdataset.TarWriter("a.tar") as writer:
        for number, key in enumerate(["a", "x.y/b", "ü" * 99, "d/" * 200 + "e"]):
            writer.write(
                {"__key__": key, "seg.PNG": png(number), "json": {"n": number}, "bin": b""}
            )
    theirs = [
        {"key": sample["__key__"]} | {k: v for k, v in sample.items() if k[:2] != "__"}
        for sample in webdataset.WebDataset("a.tar", shardshuffle=False)
    ]
    assert (list(tar_shards("a.tar")), len(theirs)) == (theirs, 4)


@pytest.mark.parametrize("form", ["gnu", "posix"])
def test_tar_itself_writes_long_names_hard_links_and_sparse_files(folder, form):
    long = "n" * 150
    (files := folder / "files").mkdir()
    (files / f"{long}.txt").write_text("shared")
    os.link(files / f"{long}.txt", files / "o.txt")
    with (files / "p.bin").open("wb") as file:
        for hole in range(1, 40):
            file.seek(hole << 16)
            file.write(b"x")
    (files / "q.txt").write_text("last")
    subprocess.run(["tar", "cSf", "a.tar", "--sort=name", f"--format={form}", "files"], check=True)
    source = tar_shards("a.tar")
    assert [source[index]["txt"] for index in (0, 1, 3)] == ["shared", "shared", "last"]
    assert source[0]["key"] == f"files/{long}"
    with pytest.raises(ValueError, match="'files/p.bin' is a sparse file"):
        source[2]


def example(**features):
    def feature(values):
        if isinstance(values, list):
            return tf.train.Feature(bytes_list={"value": values})
        kind = "float_list" if values.dtype == np.float32 else "int64_list"
        return tf.train.Feature(**{kind: {"value": values.tolist()}})

    mapped = {name: feature(values) for name, values in features.items()}
    return tf.train.Example(features={"feature": mapped}).SerializeToString()


def write_records(name, records, compression=""):
    with tf.io.TFRecordWriter(name, compression) as writer:
        for record in records:
            writer.write(record)
    return name


VALUES = st.one_of(
    st.lists(st.binary(max_size=200), max_size=3),
    st.lists(st.integers(-(2**63), 2**63 - 1), max_size=40).map(lambda v: np.array(v, np.int64)),
    st.lists(st.floats(width=32), max_size=5).map(lambda v: np.array(v, np.float32)),
)


@settings(
    max_examples=40,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
@given(features=st.dictionaries(st.text(max_size=5), VALUES, max_size=4))
def test_any_example_reads_back_the_same(tmp_path_factory, features):
    path = str(tmp_path_factory.mktemp("example") / "a")
    [sample] = tfrecords(write_records(path, [example(**features)]))
    np.testing.assert_equal(sample, features)
    assert all(np.asarray(sample[k]).dtype == np.asarray(v).dtype for k, v in features.items())


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_tfrecords_go_through_a_graph(compression):
    for shard in range(2):
        records = [
            example(image=[png(n)], label=np.array([n]), x=np.arange(n % 3, dtype=np.float32))
            for n in range(5 * shard, 5 * shard + 5)
        ]
        write_records(f"train-0000{shard}-of-00002", records, compression)
    write_records("train-empty", [], compression)
    source = tfrecords("train-*", {"image": bytes, "label": int, "x": [float]})

    def graph(sample):
        return {**sample, "image": vision.decode(sample["image"], 4)}

    [batch] = Loader(source, graph=graph, batch_size=10, shuffle=True, pad={"x": None})
    assert sorted(batch["label"]) == list(range(10))
    assert batch["image"][:, 0, 0, 0].tolist() == batch["label"].tolist()
    assert batch["x"].lengths.tolist() == (batch["label"] % 3).tolist()
    assert main(["check", "train-*-of-00002"]) == 0


def test_features_are_given_as_asked_or_the_record_is_bad():
    write_records("a", [example(text=["é".encode()], two=np.arange(2), f=np.ones(1, np.float32))])
    sample = tfrecords("a", {"text": str, "f": float, "absent": [int]})[0]
    assert (sample["text"], sample["f"].dtype, sample["absent"].dtype) == ("é", "float32", "int64")
    for features, message in [
        ({"two": int}, r"2 values, not one; ask for \[int\]"),
        ({"two": [float]}, "holds int, not float"),
        ({"three": int}, "no feature 'three', only .*two"),
    ]:
        with pytest.raises(SampleError, match=rf"/a#0\).*{message}"):
            list(Loader(tfrecords("a", features), batch_size=1))
    with pytest.raises(TypeError, match=r"features\['two'\]"):
        tfrecords("a", {"two": tf.int64})


def test_a_sequence_example_does_not_lose_its_sequences_in_silence():
    one = {"int64_list": {"value": [1]}}
    record = tf.train.SequenceExample(
        context={"feature": {"n": one}}, feature_lists={"feature_list": {"s": {"feature": [one]}}}
    ).SerializeToString()
    write_records("a", [record])
    assert (tfrecords("a", bytes)[0], tfrecords("a", {"n": int})[0]) == (record, {"n": 1})
    with pytest.raises(ValueError, match="pass features=bytes"):
        tfrecords("a")[0]


def write_hugging_face(name, numbers, classes=("cat", "dog"), image=None):
    features = {
        "image": datasets.Image(),
        "label": datasets.ClassLabel(names=list(classes)),
        "n": datasets.Value("int32"),
    }
    rows = [
        {"image": image or {"bytes": png(n), "path": None}, "label": n % 2, "n": n} for n in numbers
    ]
    datasets.Dataset.from_list(rows, datasets.Features(features)).to_parquet(name, batch_size=4)


@pytest.mark.parametrize("processes", [False, True])
def test_parquet_of_hugging_face_gives_bytes_and_classes(folder, processes, capsys):
    write_hugging_face("0.parquet", range(10))
    write_hugging_face("1.parquet", range(10, 13))
    source = parquet("*.parquet", cache="c")
    assert (source.classes, source[11]) == (["cat", "dog"], {"image": png(11), "label": 1, "n": 11})
    [batch] = Loader(source, batch_size=13, shuffle=True, processes=processes, workers=1)
    assert sorted(batch["n"]) == list(range(13))
    assert len(list(folder.glob("c/unpacked/*"))) == 4
    assert parquet("*.parquet", ["n"]).classes == []
    assert main(["check", "*.parquet"]) == 0
    assert "7  cat" in capsys.readouterr().out


def test_parquet_files_that_do_not_fit_together_are_refused():
    write_hugging_face("0.parquet", [0])
    write_hugging_face("1.parquet", [1], classes=["dog", "cat"])
    pq.write_table(pa.table({"n": [2]}), "2.parquet")
    for urls, message in [
        ("[01]*", "name their classes differently"),
        ("[02]*", "has no column 'image'"),
        ("{2,0}*", "has the column 'image'"),
    ]:
        with pytest.raises(ValueError, match=message):
            parquet(urls)
    assert list(parquet("*.parquet", ["n"])) == [{"n": 0}, {"n": 1}, {"n": 2}]


def test_an_image_that_is_only_a_path_is_a_bad_sample_and_is_not_opened(folder):
    (folder / "a.png").write_bytes(png(0))
    kind = pa.struct([("bytes", pa.binary()), ("path", pa.string())])
    images = pa.array([[{"bytes": b"a"}], [{"path": "a.png"}]], pa.list_(kind))
    pq.write_table(pa.table({"images": images}), "a.parquet")
    source = parquet("a.parquet")
    assert source[0] == {"images": [b"a"]}
    with pytest.raises(ValueError, match="only the path 'a.png'"):
        source[1]


def test_an_image_inside_a_struct_is_its_bytes_too():
    features = datasets.Features({"pair": {"left": datasets.Image(), "n": datasets.Value("int8")}})
    rows = [{"pair": {"left": {"bytes": png(1), "path": None}, "n": 2}}, {"pair": None}]
    datasets.Dataset.from_list(rows, features).to_parquet("a.parquet")
    assert list(parquet("a.parquet")) == [{"pair": {"left": png(1), "n": 2}}, {"pair": None}]


@pytest.mark.parametrize("axes", [(0, 1, 2, 3), (0, 3, 2, 1)])
def test_a_tensor_column_keeps_its_shape_and_type(axes):
    tensors = np.arange(48, dtype=np.float32).reshape(2, 2, 3, 4).transpose(axes)
    column = pa.FixedShapeTensorArray.from_numpy_ndarray(tensors)
    pq.write_table(pa.table({"x": column}), "a.parquet")
    [batch] = Loader(parquet("a.parquet"), batch_size=2)
    np.testing.assert_array_equal(batch["x"], tensors, strict=True)


def test_parquet_rows_are_those_that_pyarrow_reads():
    count = 70_000  # More than are unpacked at once.
    table = pa.table(
        {
            "a.b": pa.array([str(n // 9000) for n in range(count)]).dictionary_encode(),
            "a": pa.array([{"x": n, "y": [n, None]} if n % 3 else None for n in range(count)]),
        }
    )
    pq.write_table(table, "a.parquet")
    pq.write_table(table.slice(0, 0), "b.parquet")
    source, rows = parquet(["b.parquet", "a.parquet"]), [0, 1, 65_535, 65_536, count - 1]
    assert (len(source), [source[row] for row in rows]) == (count, table.take(rows).to_pylist())


def test_row_groups_keep_to_the_caches_limit_and_to_ours(folder, monkeypatch):
    table = pa.table({"n": range(80), "data": [os.urandom(1000) for _ in range(80)]})
    pq.write_table(table, "a.parquet", row_group_size=10)
    source = parquet("a.parquet", cache="c", cache_limit=35_000)
    with pytest.warns(UserWarning, match=r"shuffle=Blocks\(size=10, lanes=1\)"):
        Loader(source, batch_size=8, shuffle=True)
    batches = Loader(source, batch_size=8, shuffle=Blocks(10, 1))
    assert sorted(n for batch in batches for n in batch["n"]) == list(range(80))
    assert 0 < sum(path.stat().st_size for path in folder.glob("c/unpacked/*")) <= 35_000
    monkeypatch.setattr(limits, "max_unpacked_bytes", 5000)
    with pytest.raises(ShardError, match="row group 0 has .* more than limits.max_unpacked_bytes"):
        parquet("a.parquet", cache="d")[0]


def test_a_parquet_file_that_is_rewritten_with_its_size_and_time_is_read_afresh(folder):
    def rows_after_writing(names):
        pq.write_table(pa.table([[1], [2]], names), "a.parquet")
        os.utime("a.parquet", (1, 1))
        return (folder / "a.parquet").stat().st_size, list(parquet("a.parquet"))

    size, rows = rows_after_writing(["x", "y"])
    assert rows == [{"x": 1, "y": 2}]
    assert rows_after_writing(["y", "x"]) == (size, [{"y": 1, "x": 2}])


def test_a_cut_changed_or_damaged_parquet_file_is_named(folder):
    table, path = pa.table({"text": ["abc" * 9]}), folder / "a.parquet"
    pq.write_table(table, path, compression="none", write_page_checksum=True)
    data, source = path.read_bytes(), parquet(path)
    for content, message in [(data[:-3], "cut short"), (data.replace(b"abc", b"xyz"), "checksum")]:
        path.unlink()
        path.write_bytes(content)
        os.utime(path, (1, 1))
        with pytest.raises(ShardError, match=rf"a\.parquet cannot be read: .*{message}"):
            parquet(path)[0]
    with pytest.raises(ShardError, match=r"a\.parquet has a new time"):
        source[0]
