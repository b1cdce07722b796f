"""DALI as NVIDIA's examples use it."""

from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from nvidia.dali import Pipeline, fn, tfrecord, types

from ..job import AREA, CENTRE, MEAN, RATIO, SIZE, STD, Epoch, Job

PLUGIN = "nvidia.dali.plugin.pytorch"


def images(job: Job, plugin: str = PLUGIN, kind: str | None = None) -> Epoch:
    with _pipeline(job) as pipeline:
        image, label = _decoded(job, kind)
        target = {"size": [SIZE, SIZE]} if job.training else {"resize_shorter": SIZE / CENTRE}
        image = fn.crop_mirror_normalize(
            fn.resize(image, interp_type=types.INTERP_LINEAR, antialias=True, **target),
            crop=(SIZE, SIZE),
            mirror=fn.random.coin_flip() if job.training else False,
            mean=(MEAN * 255).tolist(),
            std=(STD * 255).tolist(),
            output_layout="CHW",
        )
        pipeline.set_outputs(image, label)
    return _iterated(pipeline, plugin, reader_name="reader")


def decode_only(job: Job) -> Epoch:
    """The bound for images: nothing is resized, normalised or handed over."""
    with _pipeline(job) as pipeline:
        pipeline.set_outputs(*_decoded(job))
    return lambda: (pipeline.run()[0] for _ in range(job.samples // job.batch_size))


def arrays(job: Job) -> Epoch:
    data, labels, rng = job.data, job.labels(), np.random.default_rng(0)

    def batches() -> Iterator[Any]:
        for rows in rng.permutation(job.samples).reshape(-1, job.batch_size):
            yield data.take(rows, axis=0), labels[rows]

    with _pipeline(job) as pipeline:
        pipeline.set_outputs(*fn.external_source(batches, num_outputs=2, cycle="raise"))
    return _iterated(pipeline, PLUGIN)


def _pipeline(job: Job) -> Pipeline:
    return Pipeline(job.batch_size, job.cpus, device_id=0 if job.device == "cuda" else None, seed=1)


def _read(job: Job, kind: str | None) -> Any:
    """The encoded images and the labels, from the job's files or from this kind of shards."""

    def shards(ending: str) -> list[str]:
        return sorted(map(str, Path(job.folder, "shards").glob(f"*.{ending}")))

    common = {"random_shuffle": job.training, "name": "reader"}
    if kind == "tar":
        return fn.readers.webdataset(paths=shards("tar"), ext=["jpg", "cls"], **common)
    if kind == "RecordIO":
        return fn.readers.mxnet(path=shards("rec"), index_path=shards("idx"), **common)
    if kind == "TFRecord":
        features = {
            "image": tfrecord.FixedLenFeature((), tfrecord.string, ""),
            "label": tfrecord.FixedLenFeature((), tfrecord.int64, -1),
        }
        paths = {"path": shards("tfrecord"), "index_path": shards("tfidx")}
        return fn.readers.tfrecord(**paths, features=features, **common).values()
    return fn.readers.file(files=job.files(), labels=job.labels().tolist(), **common)


def _decoded(job: Job, kind: str | None = None) -> tuple[Any, Any]:
    encoded, label = _read(job, kind)
    device = "mixed" if job.device == "cuda" else "cpu"
    common = {"device": device, "jpeg_fancy_upsampling": True}  # The CPU's quality on a GPU too.
    if not job.training:
        return fn.decoders.image(encoded, **common), label
    crop = {"random_area": AREA, "random_aspect_ratio": RATIO, "num_attempts": 100}
    return fn.decoders.image_random_crop(encoded, **common, **crop), label


def _iterated(pipeline: Pipeline, plugin: str, **options: Any) -> Epoch:
    kind = import_module(plugin).DALIGenericIterator
    iterator = kind(pipeline, ["data", "label"], auto_reset=True, **options)
    return lambda: (batch["data"] for [batch] in iterator)
