"""Detection data from COCO annotations: the boxes follow each random crop and flip."""

import argparse
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from scenes import open_scenes

from dali_adapters.core import Loader, coco, vision


def augment(sample: dict[str, Any]) -> dict[str, Any]:
    """A box with less than a quarter in view is dropped, and its label with it."""
    view = vision.view(sample["image"], 320, crop="random", area=(0.3, 1.0), flip=True)
    boxes, labels = view.boxes(sample["boxes"], sample["labels"], min_visible=0.25)
    return {"image": view.image(), "boxes": boxes, "labels": labels}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="by default, scenes are drawn")
    parser.add_argument("--annotations", default="annotations.json", help="within the folder")
    parser.add_argument("--images", default="images", help="within the folder")
    arguments = parser.parse_args()

    colours = defaultdict(list)
    with open_scenes(arguments.folder) as root:
        source = coco(root / arguments.annotations, root / arguments.images)
        ragged = ["boxes", "labels"]  # A list with an array for each image, as detectors take.
        for batch in Loader(source, graph=augment, batch_size=8, shuffle=True, ragged=ragged):
            for image, boxes, labels in zip(*map(batch.get, ["image", *ragged]), strict=True):
                for (x0, y0, x1, y1), label in zip(boxes.astype(int), labels, strict=True):
                    colours[label].append(image[y0 : y1 + 1, x0 : x1 + 1].mean((0, 1)))
    for label, found in sorted(colours.items()):
        print(f"{len(found)} boxes of {source.classes[label]}: RGB {np.mean(found, 0).round()}")


if __name__ == "__main__":
    main()
