"""`cached` follows changes of the data, through each kind of source and combination."""

import io
import json
import os
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
import webdataset
from PIL import Image
from torch.utils.data import ConcatDataset, StackDataset, Subset, random_split

from dali_adapters.core import (
    Loader,
    ShardError,
    cached,
    coco,
    concat,
    file_list,
    image_folder,
    mix,
    parquet,
    split,
    subset,
    tar_shards,
)

COUNT = 4


def picture(version, index):
    Image.new("RGB", (4, 4), (version, index, 0)).save(file := io.BytesIO(), "BMP")
    return file.getvalue()


def write(version):
    """The same data in each format. A new version changes no file's size."""
    images = [picture(version, index) for index in range(COUNT)]
    names = [f"photos/a/{index}.bmp" for index in range(COUNT)]
    Path("photos/a").mkdir(parents=True, exist_ok=True)
    for name, image in zip(names, images, strict=True):
        Path(name).write_bytes(image)
    Path("list.txt").write_text("".join(f"{name} 0\n" for name in names))
    entries = [
        {"id": n, "file_name": name, "width": 4, "height": 4} for n, name in enumerate(names)
    ]
    categories = [{"id": 1, "name": "a"}]
    Path("coco.json").write_text(
        json.dumps({"images": entries, "annotations": [], "categories": categories})
    )
    with webdataset.TarWriter("a.tar") as writer:
        for index, image in enumerate(images):
            writer.write({"__key__": str(index), "image": image})
    pq.write_table(pa.table({"image": images}), "a.parquet", compression="none")


SOURCES = {
    "folder": lambda url: image_folder("photos"),
    "list": lambda url: file_list("list.txt"),
    "coco": lambda url: coco("coco.json", "."),
    "tar": lambda url: tar_shards("a.tar"),
    "parquet": lambda url: parquet("a.parquet"),
    "remote list": lambda url: file_list("list.txt", root=url),
    "remote coco": lambda url: coco("coco.json", url),
    "remote tar": lambda url: tar_shards(f"{url}/a.tar"),
    "remote parquet": lambda url: parquet(f"{url}/a.parquet"),
}
COMBINATIONS = {
    "alone": lambda source: source,
    "slices": lambda source: concat(source[2:], subset(source, [1, 1, 0])),
    "mix": lambda source: mix(split(source, [0.5, 0.5]), [3, 1], length=3),
    "cached": lambda source: cached(source, "kept", image=None),
}


def kept(source, **options):
    return cached(source, "kept", image=None, **options)


def epochs(source):
    with Loader(
        source, batch_size=8, collate=lambda rows: [row["image"] for row in rows]
    ) as loader:
        return [list(loader) for _ in range(2)]


@pytest.mark.parametrize("combination", COMBINATIONS)
@pytest.mark.parametrize("kind", SOURCES)
def test_a_later_run_gets_the_new_data(kind, combination, server):
    for version in (1, 2):
        write(version)
        source = SOURCES[kind](server.url)
        assert source[0]["image"] == picture(version, 0)
        source = COMBINATIONS[combination](source)
        assert epochs(kept(source)) == epochs(source)


@pytest.mark.parametrize("kind", ["remote list", "remote tar"])
def test_a_later_run_fetches_nothing_again(kind, server):
    write(1)
    cold = epochs(kept(SOURCES[kind](server.url)))
    server.sent.clear()
    assert epochs(kept(SOURCES[kind](server.url))) == cold
    assert not server.sent


def test_a_shard_that_keeps_its_size_and_time_is_read_again():
    for version in (1, 2):
        write(version)
        os.utime("a.parquet", (1, 1))
        assert kept(parquet("a.parquet"))[0]["image"] == picture(version, 0)


@pytest.mark.parametrize("change", [lambda: write(2), lambda: Path("a.tar").unlink()])
def test_a_shard_that_changes_under_its_source_is_an_error_as_without_the_cache(change):
    write(1)
    source = kept(tar_shards("a.tar"))
    epochs(source)
    change()
    with pytest.raises(ShardError, match="since the source was made"):
        epochs(source)


@pytest.mark.parametrize("kind", ["remote list", "remote tar"])
def test_a_server_that_tells_no_version_needs_a_key(kind, server, monkeypatch):
    handler, reply = server.RequestHandlerClass, server.RequestHandlerClass.reply
    monkeypatch.setattr(
        handler, "reply", lambda self, status, data, *_, **__: reply(self, status, data)
    )
    write(1)
    source = SOURCES[kind](server.url)
    with pytest.raises(
        TypeError, match=f"when {server.url}/.* neither an ETag nor a time; pass key="
    ):
        epochs(kept(source[1:]))
    assert epochs(kept(source, key="1")) == epochs(source)


def test_one_key_serves_all_of_torchs_splits_and_joins():
    numbers, others = list(range(8)), list(range(100, 108))
    for seed in (1, 2):
        first, second = random_split(numbers, [4, 4], torch.Generator().manual_seed(seed))
        picked = Subset(ConcatDataset([numbers, others]), torch.tensor([seed, 8 + seed, -1]))
        for source in (first, second, picked, StackDataset(first, second)):
            assert list(kept(source, key="1")) == [source[n] for n in range(len(source))]


def test_our_files_inside_torchs_wrappers_are_followed():
    for version in (1, 2):
        write(version)
        [sample] = kept(Subset(image_folder("photos"), [-1]), key="1")
        assert sample["image"] == picture(version, COUNT - 1)
