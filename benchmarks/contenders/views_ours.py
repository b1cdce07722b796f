"""dali-adapters, with default arguments, on the recipes beyond classification."""

from pathlib import Path
from typing import Any

from dali_adapters.core import coco, vision
from dali_adapters.torch import Loader

from ..annotations import CROPS, DENSE_SIZE, coco_file, mask_of
from ..job import CENTRE, MEAN, SIZE, STD, Epoch, Job
from .ours import listed

Sample = dict[str, Any]

_NORMALISED: dict[str, Any] = {"mean": MEAN.tolist(), "std": STD.tolist(), "layout": "CHW"}


def bicubic(job: Job) -> Epoch:
    def graph(sample: Sample) -> Sample:
        view = vision.view(sample["image"], SIZE, crop_pct=CENTRE)
        return {**sample, "image": view.image(interpolation="bicubic", **_NORMALISED)}

    return _epoch(job, listed(job), graph=graph)


def detection(job: Job) -> Epoch:
    def graph(sample: Sample) -> Sample:
        view = vision.view(sample["image"], DENSE_SIZE, crop="random", flip=True)
        boxes, labels = view.boxes(sample["boxes"], sample["labels"])
        return {"image": view.image(**_NORMALISED), "boxes": boxes, "labels": labels}

    source = coco(coco_file(job), job.folder)
    return _epoch(job, source, graph=graph, shuffle=True, ragged=["boxes", "labels"])


def segmentation(job: Job) -> Epoch:
    def read(paths: tuple[Path, Path]) -> Sample:
        return {"image": paths[0].read_bytes(), "mask": paths[1].read_bytes()}

    def graph(sample: Sample) -> Sample:
        view = vision.view(sample["image"], DENSE_SIZE, crop="random", flip=True)
        return {"image": view.image(**_NORMALISED), "mask": view.mask(sample["mask"])}

    pairs = [(Path(file), mask_of(file)) for file in job.files()]
    return _epoch(job, pairs, read=read, graph=graph, shuffle=True)


def multi_crop(job: Job) -> Epoch:
    def graph(sample: Sample) -> Sample:
        first, *others = (
            vision.decode(sample["image"], size, crop="random", area=area, flip=True, **_NORMALISED)
            for size, area in CROPS
        )
        return {"image": first, "others": others, "label": sample["label"]}

    return _epoch(job, listed(job), graph=graph, shuffle=True)


def _epoch(job: Job, source: Any, **options: Any) -> Epoch:
    loader = Loader(source, batch_size=job.batch_size, device=job.device, **options)
    return lambda: (batch["image"] for batch in loader)
