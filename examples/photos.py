"""The data and the graphs that the training examples share, whatever their framework."""

import random
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from PIL import Image, ImageDraw

from dali_adapters.core import Source, image_folder, split, vision

SIZE = 32
SHAPES = ("cross", "disc", "frame", "triangle")
_NORMALISE: dict[str, Any] = {"mean": vision.IMAGENET_MEAN, "std": vision.IMAGENET_STD}


def augment(sample: dict[str, Any]) -> dict[str, Any]:
    """The training graph: a random crop and flip, as float32 of shape (SIZE, SIZE, 3)."""
    image = vision.decode(
        sample["image"], SIZE, crop="random", area=(0.6, 1.0), flip=True, **_NORMALISE
    )
    return {"image": image, "label": sample["label"]}


def centre(sample: dict[str, Any]) -> dict[str, Any]:
    """The validation graph."""
    return {"image": vision.decode(sample["image"], SIZE, **_NORMALISE), "label": sample["label"]}


@contextmanager
def open_photos(root: str | None = None) -> Iterator[tuple[Source[Any], Source[Any], int]]:
    """A training source, a validation source with a fifth of the samples, and the class count.

    Without `root` the pictures are drawn, the same each time, in a folder that is then deleted.
    """
    with tempfile.TemporaryDirectory() as scratch:
        folder = image_folder(root or draw_shapes(Path(scratch)))
        training, validation = split(folder, [0.8, 0.2])
        yield training, validation, len(folder.classes)


def draw_shapes(root: Path, each: int = 250) -> Path:
    """Fill `root` with a folder of JPEGs for each shape: a light one on a dark ground."""
    rng = random.Random(0)
    for shape in SHAPES:
        (root / shape).mkdir(parents=True)
        for number in range(each):
            image = Image.new("RGB", (96, 96), tuple(rng.randrange(100) for _ in range(3)))
            pen = ImageDraw.Draw(image)
            ink = tuple(rng.randrange(156, 256) for _ in range(3))
            x, y, r = rng.randint(40, 56), rng.randint(40, 56), rng.randint(18, 28)
            if shape == "cross":
                pen.line((x - r, y - r, x + r, y + r), ink, width=8)
                pen.line((x - r, y + r, x + r, y - r), ink, width=8)
            elif shape == "disc":
                pen.ellipse((x - r, y - r, x + r, y + r), ink)
            elif shape == "frame":
                pen.rectangle((x - r, y - r, x + r, y + r), outline=ink, width=6)
            else:
                pen.regular_polygon((x, y, r), 3, fill=ink)
            image.save(root / shape / f"{number:03}.jpg", quality=90)
    return root
