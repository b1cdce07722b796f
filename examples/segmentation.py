"""Segmentation data from images/NAME.jpg and masks/NAME.png: each mask follows its image."""

import argparse
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from scenes import open_scenes

from dali_adapters.core import Loader, vision

SIZE = 256
IGNORED = 255

Sample = dict[str, Any]


def read(image: Path) -> Sample:
    """Only read the files. The graph decodes them, on all cores."""
    mask = image.parents[1] / "masks" / f"{image.stem}.png"
    return {"image": image.read_bytes(), "mask": mask.read_bytes()}


def augment(sample: Sample) -> Sample:
    """For training. The colours change in the image alone."""
    view = vision.view(sample["image"], SIZE, crop="random", area=(0.3, 1.0), flip=True)
    image = vision.color_jitter(view.image(), brightness=0.1, contrast=0.1)
    return {"image": image, "mask": view.mask(sample["mask"])}


def whole(sample: Sample) -> Sample:
    """For validation: all of the image in its own shape, and padding that the loss ignores."""
    view = vision.view(sample["image"], SIZE, crop="fit")
    return {"image": view.image(), "mask": view.mask(sample["mask"], fill=IGNORED)}


def report(images: list[Path], graph: Callable[[Sample], Sample]) -> None:
    """Print the mean colour under each value of the masks."""
    colours = defaultdict(list)
    for batch in Loader(images, read=read, graph=graph, batch_size=8, shuffle=True):
        for value in np.unique(batch["mask"]):
            colours[value].append(batch["image"][batch["mask"] == value].mean(0))
    for value, found in sorted(colours.items()):
        print(f"{graph.__name__}, class {value}: RGB {np.mean(found, 0).round()}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="by default, scenes are drawn")
    with open_scenes(parser.parse_args().folder) as root:
        for graph in (augment, whole):
            report(sorted(root.glob("images/*.jpg")), graph)


if __name__ == "__main__":
    main()
