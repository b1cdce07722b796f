"""What a warm cache costs to open, and whether memory grows with it.

Run ``python -m benchmarks.cache_size``. It fails if a million samples take 2 s or 100 MiB to open,
or if an epoch of ten times the images leaves 20 MiB more in use. It needs 3 GB of temporary space.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from dali_adapters.core import Loader, cached, image_folder, vision

from .listing import make_data

MOST_SECONDS, MOST_MIB, MOST_GROWTH_MIB = 2, 100, 20
IMAGES = 1000
_CHUNK = 500


def own_mib() -> float:
    """The resident memory that no file stands behind, which leaves the page cache out."""
    memory = psutil.Process().memory_info()
    return float(memory.rss - memory.shared) / 2**20


def files(root: Path, source: Any) -> Any:
    return cached(source, root / "cache", image=None)


def images(root: Path, count: int) -> Any:
    pixels = np.random.default_rng(0).integers(0, 256, (256, 341, 3), np.uint8)
    return cached([{"image": pixels}] * count, root / str(count), key="noise")


def fill(source: Any) -> None:
    for start in range(0, len(source), _CHUNK):
        source.__getitems__(range(len(source))[start : start + _CHUNK])


def opening(root: Path) -> tuple[float, float]:
    """Seconds and MiB from the listed source to the first shuffled batch."""
    source = image_folder(root / "files")
    memory, began = own_mib(), time.perf_counter()
    with Loader(files(root, source), batch_size=64, shuffle=True) as loader:
        next(iter(loader))
        return time.perf_counter() - began, own_mib() - memory


def graph(sample: dict[str, Any]) -> Any:
    return vision.decode(sample["image"], 224, crop="random", flip=True)


def epochs(root: Path, count: int) -> float:
    """The most MiB in use after any batch of two warm epochs."""
    with Loader(images(root, count), graph=graph, batch_size=64, shuffle=True) as loader:
        return max(own_mib() for _ in range(2) for _ in loader)


def afresh(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.cache_size", description=__doc__)
    parser.add_argument("--entries", type=int, default=10**6, help="the samples to open")
    count = parser.parse_args().entries
    with tempfile.TemporaryDirectory() as scratch:
        (root := Path(scratch)).joinpath("files").mkdir()
        make_data(root / "files", count)
        fill(files(root, image_folder(root / "files")))
        seconds, mib = afresh(opening, root)
        print(f"{count:,} samples, to the first batch: {seconds:.3f} s and {mib:.1f} MiB")
        peaks = []
        for number in (IMAGES, 10 * IMAGES):
            fill(images(root, number))
            peaks.append(afresh(epochs, root, number))
            print(f"{number:,} images, in two epochs: {peaks[-1]:.0f} MiB")
    return int(seconds >= MOST_SECONDS or mib >= MOST_MIB or peaks[1] - peaks[0] >= MOST_GROWTH_MIB)


if __name__ == "__main__":
    sys.exit(main())
