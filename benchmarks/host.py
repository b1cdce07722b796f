"""What the README's example costs Python on its way to a GPU, with the device's work left out.

Run ``python -m benchmarks.host PHOTOS``. The graph is traced for a GPU, and its files are read,
vetted and fed to DALI as they would be. A stand-in for the operators only looks at their shapes.
It fails if a figure is over its limit.
"""

import argparse
import itertools
import statistics
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest import mock

from benchmarks.photos import shrink_photos
from nvidia.dali import backend_impl, fn

from dali_adapters.core import image_folder, vision
from dali_adapters.core._dali.graph import stage
from dali_adapters.core._dali.graph.program import Program
from dali_adapters.core._dali.graph.trace import Trace, with_conditionals_if_needed
from dali_adapters.core._native import library
from dali_adapters.core._source.files import reading
from dali_adapters.torch import Loader

RATE = "with no step, images a second"
GIL = "with no step, µs of GIL time an image"
GIL_WITH_STEP = "with a step, µs of GIL time an image"
NEXT = "with a step, ms on the training thread for a batch"
LIMITS = {GIL: 15.0, GIL_WITH_STEP: 15.0, NEXT: 1.0}

BATCH_SIZE, BATCHES, ROUNDS, FILES = 256, 40, 5, 25_600
STEP_SECONDS = 0.025


def augment(sample: dict[str, Any]) -> dict[str, Any]:
    mean, std = vision.IMAGENET_MEAN, vision.IMAGENET_STD
    options: dict[str, Any] = {"crop": "random", "flip": True, "layout": "CHW"}
    return {**sample, "image": vision.decode(sample["image"], 224, mean=mean, std=std, **options)}


def without_the_device(attempt: Any, function: Any, batch_size: int, _gpu: None) -> Trace:
    trace = with_conditionals_if_needed(attempt, function, batch_size, 0)
    assert trace.task
    assert any(operator.device == "mixed" for operator in trace.task.program.operators)
    program = Program(batch_size, None)
    with program.defining():
        names = [name for name in trace.inputs if name in trace.task.operators]
        output = fn.cat(*(fn.external_source(name=name, no_copy=True).shape() for name in names))
    return replace(trace, task=program.computing([output]))


class GilClock:
    """The CPU time of all of Python's threads, less that of the calls that give up the GIL.

    Sleeping and waking are counted too, so this is an upper bound.
    """

    def __init__(self, patches: ExitStack) -> None:
        self._without_gil: list[float] = []
        calls = [(backend_impl._Operator, "SetupAndRun")]
        if files := library(Path(reading.__file__).with_suffix(".c")):
            calls += [(files, "measure"), (files, "fill")]
        for owner, name in calls:
            patches.enter_context(mock.patch.object(owner, name, self._timed(getattr(owner, name))))

    def __call__(self) -> float:
        clocks = (time.pthread_getcpuclockid(thread.ident or 0) for thread in threading.enumerate())
        return sum(map(time.clock_gettime, clocks)) - sum(self._without_gil)

    def _timed(self, function: Callable[..., object]) -> Callable[..., object]:
        def call(*arguments: object) -> object:
            began = time.thread_time()
            result = function(*arguments)
            self._without_gil.append(time.thread_time() - began)
            return result

        return call


def waits(batches: Iterator[Any], step: Callable[[], object]) -> list[float]:
    """The time inside `next` for each batch, with a step after each."""
    seconds = []
    for _ in range(BATCHES):
        began = time.perf_counter()
        next(batches)
        seconds.append(time.perf_counter() - began)
        step()
    return seconds


def one_round(batches: Iterator[Any], clock: GilClock) -> dict[str, float]:
    figures, images = {}, BATCHES * BATCH_SIZE
    began = clock()
    figures[RATE] = images / sum(waits(batches, lambda: None))
    figures[GIL] = 1e6 * (clock() - began) / images
    time.sleep(10 * STEP_SECONDS)  # The queue fills.
    began = clock()
    figures[NEXT] = 1e3 * statistics.mean(waits(batches, lambda: time.sleep(STEP_SECONDS)))
    figures[GIL_WITH_STEP] = 1e6 * (clock() - began) / images
    return figures


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.host", description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder with a sub-folder for each class")
    photos = parser.parse_args().photos
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        (copies := Path(scratch, "copies")).mkdir()
        (links := Path(scratch, "links/class")).mkdir(parents=True)
        shrink_photos(photos, copies)
        for number, copy in zip(range(FILES), itertools.cycle(sorted(copies.iterdir()))):
            (links / f"{number}.jpg").hardlink_to(copy)
        stack.enter_context(
            mock.patch.object(stage, "with_conditionals_if_needed", without_the_device)
        )
        clock, source = GilClock(stack), image_folder(links.parent)
        loader = Loader(source, graph=augment, batch_size=BATCH_SIZE, shuffle=True, device="cpu")
        batches = itertools.chain.from_iterable(itertools.repeat(stack.enter_context(loader)))
        for _ in range(2 * len(loader) + 1):  # Later epochs start early.
            next(batches)
        rounds = [one_round(batches, clock) for _ in range(ROUNDS)]
    medians = {}
    for name in rounds[0]:
        values = sorted(figures[name] for figures in rounds)
        medians[name] = statistics.median(values)
        print(f"{name}: {medians[name]:,.2f} ({values[0]:,.2f} to {values[-1]:,.2f})")
    sys.exit(any(medians[name] > limit for name, limit in LIMITS.items()))


if __name__ == "__main__":
    main()
