"""One torchvision `ImageFolder` through torch's `DataLoader`, and through ours in processes.

Run ``python -m benchmarks.ported PHOTOS``. A trial is a new process, timed from making the loader
to the end of its fifth epoch, so it includes the start of the workers. It fails if ours is slower.
"""

import argparse
import itertools
import os
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context, set_start_method
from pathlib import Path
from statistics import median
from typing import Any

from .job import MEAN, SIZE, STD
from .photos import shrink_photos

EPOCHS, SAMPLES, BATCH_SIZE, CLASSES = 5, 2560, 64, 10
OURS, THEIRS = "dali-adapters, `processes=True`", "torch DataLoader"


def make_folder(photos: Path, scratch: Path) -> Path:
    """`SAMPLES` links to copies of the photos at ImageNet's size, in a folder for each class."""
    (copies := scratch / "copies").mkdir()
    shrink_photos(photos, copies)
    for index, copy in zip(range(SAMPLES), itertools.cycle(sorted(copies.iterdir()))):
        (folder := scratch / "classes" / str(index % CLASSES)).mkdir(parents=True, exist_ok=True)
        (folder / f"{index}.jpg").symlink_to(copy)
    return scratch / "classes"


def trial(name: str, folder: Path) -> tuple[float, float]:
    """The seconds to the first batch, and to the end of the last epoch."""
    from torch.utils.data import DataLoader
    from torchvision import datasets, transforms

    from dali_adapters.torch import Loader

    crop = transforms.RandomResizedCrop(SIZE), transforms.RandomHorizontalFlip()
    normalise = transforms.ToTensor(), transforms.Normalize(MEAN.tolist(), STD.tolist())
    dataset = datasets.ImageFolder(folder, transforms.Compose([*crop, *normalise]))
    common: dict[str, Any] = {"batch_size": BATCH_SIZE, "shuffle": True}
    began, cpus = time.perf_counter(), len(os.sched_getaffinity(0))
    loader: Loader | DataLoader[Any] = (
        Loader(dataset, processes=True, device="cpu", **common)
        if name == OURS
        else DataLoader(dataset, num_workers=cpus, persistent_workers=True, **common)
    )
    times = [time.perf_counter() - began for _ in range(EPOCHS) for _ in loader]
    return times[0], times[-1]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="JPEG photos, with a sub-folder for each class")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()

    trials: dict[str, list[tuple[float, float]]] = {OURS: [], THEIRS: []}
    with tempfile.TemporaryDirectory() as scratch:
        folder = make_folder(arguments.photos, Path(scratch))
        for number in range(arguments.rounds):
            for name in list(trials)[:: -1 if number % 2 else 1]:
                with ProcessPoolExecutor(1, get_context("spawn"), _as_a_script) as process:
                    trials[name].append(process.submit(trial, name, folder).result())

    ratios = [theirs[1] / ours[1] for ours, theirs in zip(*trials.values(), strict=True)]
    spread = f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
    print("| | Five epochs, s | This ÷ dali-adapters (range) | First batch, s |")
    print("| --- | ---: | ---: | ---: |")
    for name, results in trials.items():
        first, whole = map(median, zip(*results, strict=True))
        print(f"| {name} | {whole:.1f} | {'' if name == OURS else spread} | {first:.2f} |")
    return int(median(ratios) < 1)


def _as_a_script() -> None:
    """A spawned process would spawn the workers of a `DataLoader` too. A script forks them."""
    set_start_method("fork", force=True)


if __name__ == "__main__":
    sys.exit(main())
