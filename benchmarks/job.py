"""What a contender is asked to load."""

import itertools
import math
import pickle
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

SIZE = 224
AREA = (0.08, 1.0)
RATIO = (3 / 4, 4 / 3)
CENTRE = 0.875
MEAN = np.array([0.485, 0.456, 0.406], np.float32)
STD = np.array([0.229, 0.224, 0.225], np.float32)

Epoch = Callable[[], Iterable[Any]]
"""Starts an epoch, which yields each batch's main tensor."""


@dataclass(frozen=True)
class Job:
    """The same for every contender of a workload."""

    samples: int
    batch_size: int
    cpus: int
    device: str = "cpu"
    folder: str = ""
    training: bool = True

    def files(self) -> list[str]:
        """The folder's files, repeated to `samples`."""
        files = sorted(str(path) for path in Path(self.folder).iterdir() if path.is_file())
        return list(itertools.islice(itertools.cycle(files), self.samples))

    def labels(self) -> NDArray[np.int64]:
        """A label for each sample."""
        return np.arange(self.samples) % 10

    @cached_property
    def data(self) -> NDArray[np.uint8]:
        """Small images in memory."""
        block = np.random.default_rng(0).integers(0, 256, (1024, 32, 32, 3), np.uint8)
        return np.resize(block, (self.samples, 32, 32, 3))


def read_pickle(path: str | bytes) -> Any:
    """The pair of arrays in one small file."""
    with open(path, "rb") as file:  # noqa: PTH123 - Path would add to every contender's time
        return pickle.load(file)


def crop_box(height: int, width: int, rng: np.random.Generator | None) -> tuple[int, int, int, int]:
    """Top, left, height and width of the training crop; without `rng`, of the centre crop."""
    attempts = 100
    while rng and (attempts := attempts - 1):
        area = height * width * rng.uniform(*AREA)
        ratio = math.exp(rng.uniform(math.log(RATIO[0]), math.log(RATIO[1])))
        h, w = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
        if h <= height and w <= width:
            return int(rng.integers(height - h + 1)), int(rng.integers(width - w + 1)), h, w
    side = round(min(height, width) * CENTRE)
    return (height - side) // 2, (width - side) // 2, side, side
