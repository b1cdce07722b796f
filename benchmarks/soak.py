"""Whether memory grows over many epochs, or over many loaders made and dropped.

Run ``python -m benchmarks.soak PHOTOS``. It fails if either grows by 20 MiB after its warm-up.
"""

import argparse
import gc
import itertools
import sys
from collections.abc import Callable
from typing import Any

import psutil
from nvidia.dali import fn

from dali_adapters.core import Loader, image_folder, vision

MOST_GROWTH_MIB = 20
# Each of glibc's arenas keeps room for the largest crops that it saw, and those are rare.
EPOCHS_TO_WARM_UP = 200
# New threads take the arenas in turn.
LOADERS_TO_WARM_UP = 600


def graph(sample: dict[str, Any]) -> dict[str, Any]:
    image = vision.decode(sample["image"], 128, crop="random", flip=True)
    return {**sample, "image": fn.brightness(image, brightness=fn.random.uniform(range=(0.8, 1.2)))}


def growth(title: str, work: Callable[[], object], warm_up: int, times: int) -> float:
    """The growth in MiB, as the median of the last ten readings over that of the warm-up's.

    A single reading depends on how many batches happen to be under way.
    """
    process, readings = psutil.Process(), []
    for _ in range(warm_up + times):
        work()
        gc.collect()
        readings.append(process.memory_info().rss / 2**20)
    first, before, after = (sorted(readings[:end][-10:])[5] for end in (10, warm_up, None))
    print(f"{warm_up} {title} to warm up: {first:.0f} to {before:.0f} MiB, {before - first:+.1f}")
    print(f"{times} {title}: {before:.0f} to {after:.0f} MiB, {after - before:+.1f}")
    return float(after - before)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.soak", description=__doc__)
    parser.add_argument("photos", help="a folder of photos; its first 48 are used")
    folder = image_folder(parser.parse_args().photos)
    indices, seeds = range(min(len(folder), 48)), itertools.count()

    def make() -> Loader:
        options: dict[str, Any] = {"batch_size": 8, "shuffle": True, "seed": next(seeds)}
        return Loader(indices, read=folder.__getitem__, graph=graph, **options)

    with make() as loader:
        epochs = growth("epochs", lambda: sum(1 for _ in loader), EPOCHS_TO_WARM_UP, 200)
    loaders = growth("loaders", lambda: next(iter(make())), LOADERS_TO_WARM_UP, 300)
    sys.exit(max(epochs, loaders) >= MOST_GROWTH_MIB)


if __name__ == "__main__":
    main()
