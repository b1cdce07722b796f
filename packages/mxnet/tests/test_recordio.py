"""RecordIO files as MXNet writes them."""

import struct

import numpy as np
import pytest

import dali_adapters.mxnet  # noqa: F401 (it lets MXNet be imported beside a current NumPy)
from dali_adapters.core import ShardError, recordio

MAGIC = struct.pack("<I", 0xCED7230A)


@pytest.fixture
def write(tmp_path, monkeypatch):
    from mxnet.recordio import IRHeader, MXIndexedRecordIO, pack

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))

    def write(records):
        writer = MXIndexedRecordIO("a.idx", "a.rec", "w")
        for key, label, image in records:
            writer.write_idx(key, pack(IRHeader(0, label, key, 0), image))
        writer.close()
        return "a.rec"

    return write


def test_records_that_the_writer_split_at_its_magic_number_are_joined(write):
    images = [b"a", MAGIC, b"1234" + MAGIC + b"5678" + MAGIC * 2 + b"9", b"x" + MAGIC, b""]
    records = [
        (key, key % 3, image) for key, image in zip([9, 2, 7, 2**40, 0], images, strict=True)
    ]
    assert [(s["id"], s["label"], s["image"]) for s in recordio(write(records))] == records


def test_labels_that_are_not_whole_numbers_need_floats(write):
    path = write([(0, 0.5, b"a"), (1, [1.0, 2.0], b"b"), (2, [3.0], b"c")])
    labels = [sample["label"] for sample in recordio(path, labels=float)]
    assert [(label.tolist(), label.dtype) for label in labels] == [
        (value, np.float32) for value in (0.5, [1, 2], [3])
    ]
    assert recordio(path)[2]["label"] == 3
    for index in (0, 1):
        with pytest.raises(ValueError, match="pass labels=float"):
            recordio(path)[index]


def test_of_insightfaces_records_only_the_images_are_samples(write):
    images = [(1, 0, b"a"), (2, 0, b"b"), (3, 1, b"c")]
    path = write([*images, (0, [4, 6], b""), (4, [1, 3], b""), (5, [3, 4], b"")])
    assert [(s["id"], s["label"], s["image"]) for s in recordio(path)] == images


def test_the_idx_shows_a_file_that_was_cut_between_records(write, tmp_path):
    path = tmp_path / write([(0, 0, b"aaaa"), (1, 0, b"bbbb")])
    path.write_bytes(path.read_bytes()[:36])
    with pytest.raises(ShardError, match=r"a\.rec cannot be read: it is cut short: .*a\.idx"):
        recordio(path)
