"""Later epochs through `cached`, beside FFCV and beside decoding the files each time."""

import shutil
from dataclasses import replace
from pathlib import Path

from ..contenders.ours_cached import kept
from ..job import Job
from ..photos import shrink_photos
from ..workload import Contender, Workload
from .images import IMAGES, OURS, STOCK

# As pixels these are 670 MB, far more than a processor's cache holds.
_JOB: Job = replace(IMAGES, samples=2560)
_HALF = _JOB.samples * 341 * 256 * 3 // 2
_CACHES = {"pixels": {}, "jpeg": {"quality": 90}, "half": {"limit": _HALF}}


def fill_caches(photos: Path, folder: Path) -> None:
    """A file of its own for each sample, and the caches as a first epoch leaves them."""
    shrink_photos(photos, folder)
    job = replace(_JOB, folder=str(folder))
    for index, file in enumerate(job.files()):
        shutil.copyfile(file, folder / f"copy-{index:07}.jpg")
    for original in folder.glob("[0-9]*"):
        original.unlink()
    for name, options in _CACHES.items():
        for _ in kept(job, name, **options):
            pass


def _warm(title: str, name: str) -> Contender:
    options = {"name": name, **_CACHES[name]}
    return replace(OURS, name=title, function="ours_cached.warm", options=options)


def _ffcv(title: str, mode: str) -> Contender:
    return Contender(title, "ffcv_loader.images", {"mode": mode}, python="ffcv")


WORKLOADS = {
    "cache": Workload(
        "Training images, 500 x 375, kept at a short side of 256",
        _JOB,
        [
            _warm("cached, as pixels", "pixels"),
            _ffcv("FFCV, raw", "raw"),
            STOCK,
            _warm("cached, quality 90", "jpeg"),
            _ffcv("FFCV, quality 90", "jpg"),
            replace(OURS, name="uncached"),
            replace(OURS, name="cached, cold", function="ours_cached.cold", options={}),
            replace(
                OURS,
                name="cached, cold, quality 90",
                function="ours_cached.cold",
                options={"quality": 90},
            ),
            _warm("cached, half full", "half"),
        ],
        fill_caches,
        ratios=[
            ("cached, quality 90", "stock DALI"),
            ("cached, quality 90", "FFCV, quality 90"),
            ("cached, cold", "uncached"),
            ("cached, cold, quality 90", "uncached"),
            ("cached, half full", "cached, as pixels", "uncached"),
        ],
    ),
}
