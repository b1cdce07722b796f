"""Recipes beyond classification, on photos as heavy as ImageNet's."""

from dataclasses import replace

from ..annotations import annotated_photos
from ..photos import shrink_photos
from ..workload import Contender, Workload
from .images import IMAGES, OURS, STOCK

_DENSE = replace(IMAGES, samples=640, batch_size=16)
_THIS_VERSION = replace(OURS, function="any_version.images", options={})


def _contenders(recipe: str) -> list[Contender]:
    return [
        replace(OURS, function=f"views_ours.{recipe}", options={}),
        replace(STOCK, function=f"views_dali.{recipe}", on_gpu=False),
        Contender("torch DataLoader", f"views_torch.{recipe}"),
    ]


WORKLOADS = {
    "bicubic": Workload("Bicubic evaluation", IMAGES, _contenders("bicubic"), shrink_photos),
    "detection": Workload("Detection", _DENSE, _contenders("detection"), annotated_photos),
    "segmentation": Workload("Segmentation", _DENSE, _contenders("segmentation"), annotated_photos),
    "multi-crop": Workload(
        "2 crops of 224 and 6 of 96",
        replace(IMAGES, samples=640, batch_size=32),
        _contenders("multi_crop"),
        shrink_photos,
    ),
    "versions": Workload(
        "Training images, 500 x 375, beside another version",
        IMAGES,
        [_THIS_VERSION, replace(_THIS_VERSION, name="the other version", python="other")],
        shrink_photos,
    ),
}
