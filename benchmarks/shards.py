"""The same photos as a folder and in each format of shards, with the indexes that DALI needs."""

import itertools
import shutil
import struct
from collections.abc import Sequence
from pathlib import Path

from dali_adapters.core import recordio, tar_shards, tfrecords

from .photos import shrink_photos

SAMPLES = 2560
SHARDS = 8
CLASSES = 10

Sample = tuple[int, bytes]


def write_shards(photos: Path, folder: Path) -> None:
    shrink_photos(photos, folder)
    files = list(itertools.islice(itertools.cycle(sorted(folder.iterdir())), SAMPLES))
    for number, file in enumerate(files):
        copy = folder / f"classes/{number % CLASSES}/{number}.jpg"
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, copy)
    samples = list(enumerate(file.read_bytes() for file in files))
    (shards := folder / "shards").mkdir()
    for shard in range(SHARDS):
        _write_tar(shards / f"{shard}.tar", samples[shard::SHARDS])
        _write_tfrecord(shards / f"{shard}.tfrecord", samples[shard::SHARDS])
    _write_recordio(shards / "0.rec", samples)
    tar_shards(shards / "*.tar", cache=folder / "cache")
    tfrecords(shards / "*.tfrecord", cache=folder / "cache")
    recordio(shards / "*.rec", cache=folder / "cache")


def _write_tar(path: Path, samples: Sequence[Sample]) -> None:
    from webdataset import TarWriter

    with TarWriter(str(path)) as writer:
        for number, image in samples:
            writer.write({"__key__": f"{number:07}", "jpg": image, "cls": number % CLASSES})


def _write_tfrecord(path: Path, samples: Sequence[Sample]) -> None:
    import tensorflow as tf

    lines, offset = [], 0
    with tf.io.TFRecordWriter(str(path)) as writer:
        for number, image in samples:
            features = {
                "image": {"bytes_list": {"value": [image]}},
                "label": {"int64_list": {"value": [number % CLASSES]}},
            }
            writer.write(
                data := tf.train.Example(features={"feature": features}).SerializeToString()
            )
            lines.append(f"{offset} {len(data) + 16}\n")
            offset += len(data) + 16
    path.with_suffix(".tfidx").write_text("".join(lines))


def _write_recordio(path: Path, samples: Sequence[Sample]) -> None:
    """By hand, as MXNet cannot be installed beside the other contenders."""
    with path.open("wb") as file, path.with_suffix(".idx").open("w") as index:
        for number, image in samples:
            data = struct.pack("<IfQQ", 0, number % CLASSES, number, 0) + image
            index.write(f"{number}\t{file.tell()}\n")
            file.write(struct.pack("<II", 0xCED7230A, len(data)) + data + bytes(-len(data) % 4))
