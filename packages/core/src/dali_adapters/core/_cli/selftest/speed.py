"""Time the usual training pipeline in our loader and in stock DALI."""

import tempfile
import time
from collections.abc import Callable, Iterator
from itertools import chain, repeat
from pathlib import Path
from typing import Any

from ... import file_list, vision
from ..._read.cpus import usable_cpus
from .subject import Sample, Subject, scenes

_SIZE = 224
_BATCH = 64
_EPOCH_REPEATS = 256
_WARM_BATCHES = 4
_SECONDS = 1.0


def speed(subject: Subject) -> str:
    """Images a second of each, from files in the page cache, with no training step."""
    from ..._dali.vision.stock import training_batches

    def graph(sample: Sample) -> Sample:
        options: Sample = {"mean": vision.IMAGENET_MEAN, "std": vision.IMAGENET_STD}
        image = vision.decode(
            sample["image"], _SIZE, crop="random", flip=True, layout="CHW", **options
        )
        return {"image": image, "label": sample["label"]}

    with tempfile.TemporaryDirectory() as folder:
        for number, scene in enumerate(scenes()):
            Path(folder, f"{number}.jpg").write_bytes(scene["image"])
        listing = Path(folder, "list.txt")
        listing.write_text("".join(f"{n}.jpg 0\n" for n in range(len(scenes()))) * _EPOCH_REPEATS)
        with subject.loader(file_list(listing), graph, _BATCH, shuffle=True) as loader:
            epochs = chain.from_iterable(repeat(loader))
            ours = _rate(epochs, lambda batch: subject.adapter.to_numpy(batch["label"]))
        stock = training_batches(listing, _BATCH, _SIZE, usable_cpus(), subject.gpu)
        theirs = _rate(stock, lambda labels: labels.as_cpu())
        stock.close()
    return f"{ours:,.0f} images a second, {ours / theirs:.2f} times stock DALI's {theirs:,.0f}"


def _rate(batches: Iterator[Any], wait_for: Callable[[Any], object]) -> float:
    for _ in range(_WARM_BATCHES):
        wait_for(next(batches))
    count, start = 0, time.perf_counter()
    while time.perf_counter() - start < _SECONDS:
        count, batch = count + 1, next(batches)
    wait_for(batch)
    return count * _BATCH / (time.perf_counter() - start)
