"""Save a labelled sheet of augmented samples."""

import argparse
from pathlib import Path
from typing import Any

from .. import Loader, vision
from .._errors import escaped
from .._preview import preview
from .amounts import positive
from .arguments import add_source_arguments, open_source

_CROPS: dict[str, Any] = {"random": "random", "center": "center", "none": None}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_source_arguments(parser)
    add = parser.add_argument
    add("-o", "--output", type=Path, required=True, metavar="FILE", help="such as grid.png")
    add("-n", "--count", type=positive, default=32, metavar="N", help="samples (default: 32)")
    add("--columns", type=positive, default=8, metavar="N", help="samples in a row (default: 8)")
    add("--size", type=positive, default=160, metavar="N", help="a sample's side (default: 160)")
    add("--crop", choices=_CROPS, default="random", help="random, the default, also flips")
    add("--seed", type=int, default=0, metavar="N", help="picks other samples and crops")


def run(arguments: argparse.Namespace) -> int:
    source = open_source(arguments)
    crop = _CROPS[arguments.crop]

    def augment(sample: dict[str, Any]) -> dict[str, Any]:
        image = vision.decode(sample["image"], arguments.size, crop=crop, flip=crop == "random")
        return {**sample, "image": image}

    with Loader(
        source,
        graph=augment,
        batch_size=min(arguments.count, len(source)),
        shuffle=True,
        seed=arguments.seed,
        device="cpu",
        max_errors=len(source),
    ) as loader:
        batch = next(iter(loader))
    sheet = preview(batch, classes=source.classes, limit=arguments.count, columns=arguments.columns)
    sheet.save(arguments.output)
    print(f"Saved {len(batch['path'])} of {len(source):,} samples to {escaped(arguments.output)}")
    return 0
