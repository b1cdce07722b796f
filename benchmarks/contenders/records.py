"""dali-adapters on the folder and the shards that `shards.py` writes."""

from pathlib import Path
from typing import Any

from dali_adapters.core import Blocks, image_folder, recordio, tar_shards, tfrecords

from ..job import Epoch, Job
from ..server import Server
from ..shards import SHARDS
from .ours import images_of

_servers: list[Server] = []


def folder(job: Job) -> Epoch:
    return images_of(job, image_folder(Path(job.folder, "classes")))


def local(job: Job, kind: str) -> Epoch:
    return images_of(job, _source(job, kind, f"{job.folder}/shards"))


def remote(job: Job, kind: str) -> Epoch:
    """Its first batch waits for the shards to be indexed, as each server has another port."""
    _servers.append(server := Server(Path(job.folder, "shards")))
    return images_of(job, _source(job, kind, server.url), shuffle=Blocks())


def _source(job: Job, kind: str, place: str) -> Any:
    numbered, cache = f"{place}/{{0..{SHARDS - 1}}}", Path(job.folder, "cache")
    if kind == "tar":
        return tar_shards(f"{numbered}.tar", {"image": "jpg", "label": "cls"}, cache=cache)
    if kind == "TFRecord":
        return tfrecords(f"{numbered}.tfrecord", {"image": bytes, "label": int}, cache=cache)
    return recordio(f"{place}/0.rec", cache=cache)
