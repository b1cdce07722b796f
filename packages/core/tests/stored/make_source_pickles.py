"""Writes pickles of sources of files: ``python make_source_pickles.py sources-0.2.0.pkl``.

Run it with the release in question, with pyarrow and fsspec, and with NumPy 1, whose pickles every
NumPy loads. The result holds the files too.
"""

import contextlib
import io
import json
import os
import pickle
import struct
import sys
import tarfile
import tempfile
from pathlib import Path

import google_crc32c
import numpy as np
from PIL import Image

from dali_adapters.core import (
    cached,
    coco,
    concat,
    file_list,
    parquet,
    recordio,
    tar_shards,
    tfrecords,
)

# A source keeps absolute paths, and this one leads to whichever folder a test runs in.
ROOT = Path("/proc/self/cwd")
URL = "memory://photos"
TIME = 1_700_000_000
COUNT = 3


def png(number):
    Image.new("RGB", (4, 2), (number, 0, 0)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def tar(mode):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode=mode) as archive:
        for number in range(COUNT):
            for ending, data in [("png", png(number)), ("cls", b"%d" % number)]:
                member = tarfile.TarInfo(f"{number}.{ending}")
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))
    return file.getvalue()


def tfrecord(number):
    def checked(data):
        crc = google_crc32c.value(data)
        return data + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)

    example = b"\n\x0c\n\n\n\x01n\x12\x05\x1a\x03\n\x01%c" % number
    return checked(struct.pack("<Q", len(example))) + checked(example)


def rec(number):
    record = struct.pack("<IfQQ", 0, number, 10 + number, 0) + b"data"
    return struct.pack("<II", 0xCED7230A, len(record)) + record


def table():
    import pyarrow as pa
    import pyarrow.parquet as pq

    rows = pa.table({"n": range(COUNT), "unused": range(COUNT)})
    pq.write_table(rows, file := io.BytesIO(), row_group_size=2)
    return file.getvalue()


def instances():
    images = [{"id": 7 + n, "file_name": f"{n}.png", "width": 4, "height": 2} for n in range(COUNT)]
    shape = {"bbox": [1, 0, 2, 2], "segmentation": [[1, 0, 3, 0, 3, 2, 1, 2]]}
    objects = [{"image_id": 8, "category_id": 5, **shape}]
    document = {"images": images, "categories": [{"id": 5, "name": "cat"}], "annotations": objects}
    return json.dumps(document).encode()


def make_files():
    return {
        "a.tar.gz": tar("w:gz"),
        "a.tfrecord": b"".join(map(tfrecord, range(COUNT))),
        "a.rec": b"".join(map(rec, range(COUNT))),
        "a.parquet": table(),
        "instances.json": instances(),
        "list.txt": "".join(f"{number}.png {number}\n" for number in range(COUNT)).encode(),
        **{f"{number}.png": png(number) for number in range(COUNT)},
    }


def write_files(files):
    for name, data in files.items():
        Path(name).write_bytes(data)
        os.utime(name, (TIME, TIME))


def upload(files):
    import fsspec

    fsspec.filesystem("memory").pipe({f"{URL}/{name}": data for name, data in files.items()})


def sources():
    cache = ROOT / "cache"
    shards = tar_shards(ROOT / "a.tar.gz", {"image": "png", "label": "cls"}, cache=cache)
    kept = cached(shards, ROOT / "kept", short_side=1, limit=10**8)
    return {
        "tar_shards": shards,
        "tfrecords": tfrecords(ROOT / "a.tfrecord", {"n": int}, cache=cache),
        "recordio": recordio(ROOT / "a.rec", float, cache=cache),
        "parquet": parquet(ROOT / "a.parquet", ["n"], cache=cache),
        "coco": coco(ROOT / "instances.json", ROOT, masks=True),
        "cached": kept,
        "cached samples": concat(list(kept)),
        "urls": file_list(ROOT / "list.txt", root=URL),
    }


def plain(source):
    """Its names and samples, in Python's own types."""

    def listed(value):
        return value if isinstance(value, (str, bytes)) else np.asarray(value).tolist()

    rows = [{name: listed(value) for name, value in sample.items()} for sample in source]
    return list(source.classes), list(map(source.path_of, range(len(source)))), rows


if __name__ == "__main__":
    files, pickles = make_files(), {}
    with tempfile.TemporaryDirectory() as temporary, contextlib.chdir(temporary):
        write_files(files)
        upload(files)
        for name, source in sources().items():
            samples = plain(source)  # First, so that the pickle is that of a source in use.
            pickles[name] = pickle.dumps(source, protocol=4), samples
    Path(sys.argv[1]).write_bytes(pickle.dumps((files, pickles), protocol=4))
