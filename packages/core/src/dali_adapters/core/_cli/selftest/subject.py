"""What is tested, and the data that it is tested on."""

import io
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ... import Loader
from ..._arrays.adapter import Adapter
from ..._arrays.registry import get_adapter

SCENES = 32
BATCH = 8

Sample = dict[str, Any]
Graph = Callable[[Sample], Sample]
Arrays = dict[str, NDArray[Any]]


class Fault(Exception):
    """A check has found something wrong."""


@dataclass(frozen=True)
class Subject:
    """A framework, on one GPU or on the CPU."""

    framework: str
    gpu: int | None

    @property
    def adapter(self) -> Adapter:
        """The framework's adapter."""
        return get_adapter(self.framework)

    def loader(self, source: Any, graph: Graph, batch_size: int = BATCH, **options: Any) -> Loader:
        """A loader that gives the framework's batches on the device."""
        options.update(framework=self.framework, batch_size=batch_size, graph=graph)
        return Loader(source, device="cpu" if self.gpu is None else f"cuda:{self.gpu}", **options)

    def on_host(self, batch: Sample) -> Arrays:
        """A copy of each field, which must lie on the device."""
        for name, field in batch.items():
            if (gpu := self.adapter.gpu_of(field)) != self.gpu:
                raise Fault(f'"{name}" arrives on {place(gpu)}, not on {place(self.gpu)}')
        return {name: np.array(self.adapter.to_numpy(field)) for name, field in batch.items()}

    def epoch(self, loader: Loader) -> Arrays:
        """The rows of the loader's next epoch."""
        batches = [self.on_host(batch) for batch in loader]
        return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


REFERENCE = Subject("numpy", None)


@cache
def scenes() -> list[Sample]:
    """Dark JPEGs of about ImageNet's size, each with a white patch that has a box and a mask."""
    return [_scene(number) for number in range(SCENES)]


def _scene(number: int) -> Sample:
    rng = np.random.default_rng(number)
    width, height = map(int, rng.integers(360, 520, 2))
    coarse = Image.fromarray(rng.integers(16, 128, (6, 8, 3), np.uint8))
    pixels = np.array(coarse.resize((width, height), Image.Resampling.BILINEAR))
    pixels += rng.integers(0, 24, (height, width, 1), np.uint8)
    # Off centre, so that a missed flip shows, yet partly in every crop of half of the area.
    shares = rng.uniform([0.1, 0.2, 0.55, 0.6], [0.2, 0.3, 0.65, 0.7])
    box = (shares * [width, height, width, height]).round().astype(int)
    mask = np.zeros((height, width), np.uint8)
    mask[box[1] : box[3], box[0] : box[2]] = 1
    pixels[mask == 1] = 240
    file = io.BytesIO()
    Image.fromarray(pixels).save(
        file, "JPEG", quality=90, subsampling=number % 3, progressive=number % 8 == 7
    )
    boxes = box[None].astype(np.float32)
    return {"image": file.getvalue(), "boxes": boxes, "mask": mask, "id": np.float32(number)}


def place(gpu: int | None) -> str:
    """A device, as the report names it."""
    return "the CPU" if gpu is None else f"GPU {gpu}"
