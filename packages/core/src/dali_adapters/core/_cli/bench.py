"""Measure how fast the usual training pipeline loads your data, and where its time goes."""

import argparse
import time
from collections.abc import Iterator
from functools import partial
from typing import Any

from tqdm import tqdm

from .. import Blocks, Loader, vision
from .amounts import positive
from .arguments import add_source_arguments, open_source


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_source_arguments(parser)
    add = parser.add_argument
    add("--seconds", type=float, default=10.0, metavar="S", help="how long to run (default: 10)")
    add("--batch-size", type=positive, default=64, metavar="N", help="default: 64")
    add("--size", type=positive, default=224, metavar="N", help="the crop's side (default: 224)")
    add("--workers", type=int, metavar="N", help="default: as in Loader")
    add("--framework", default="numpy", metavar="NAME", help="numpy (default), torch, jax, ...")
    add("--device", default="auto", help="auto (default), cpu, cuda or cuda:N")
    add("--max-errors", type=int, default=0, metavar="N", help="bad files to skip in an epoch")


def run(arguments: argparse.Namespace) -> int:
    if not arguments.seconds > 0:
        raise ValueError(f"--seconds must be above 0, not {arguments.seconds}")
    source = open_source(arguments)
    lanes = 4 * arguments.batch_size
    shuffle = Blocks(lanes=lanes) if source.fetches_ahead else True
    make_loader = partial(
        Loader,
        source,
        graph=partial(_augment, arguments.size),
        batch_size=arguments.batch_size,
        shuffle=shuffle,
        workers=arguments.workers,
        framework=arguments.framework,
        device=arguments.device,
        max_errors=arguments.max_errors,
    )
    # A loader's figures start when it is made, so imports are paid for by another, and its
    # seed differs so that it does not bring the same files into the page cache.
    with make_loader(seed=1) as warm_up:
        next(iter(warm_up))

    shape = "{desc} {percentage:3.0f}%|{bar}| {elapsed}"
    bar = tqdm(total=arguments.seconds, desc="Loading", bar_format=shape, disable=None, leave=False)
    with make_loader() as loader, bar:
        start = time.perf_counter()
        for _ in _endless(loader):
            elapsed = time.perf_counter() - start
            if elapsed >= arguments.seconds:
                break
            bar.update(elapsed - bar.n)
        stats = loader.stats()

    print(
        f"Random crop to {arguments.size}, flip and normalise, in {arguments.framework} batches of "
        f"{arguments.batch_size}, with shuffle={shuffle} and no training step"
    )
    print(stats)
    if stats.samples > len(source):
        print(f"The {len(source):,} files were read more than once, so the disk hardly counts.")
    return 0


def _augment(size: int, sample: dict[str, Any]) -> dict[str, Any]:
    mean, std = vision.IMAGENET_MEAN, vision.IMAGENET_STD
    image = vision.decode(
        sample["image"], size, crop="random", flip=True, mean=mean, std=std, layout="CHW"
    )
    return {**sample, "image": image}


def _endless(loader: Loader) -> Iterator[Any]:
    while True:
        yield from loader
