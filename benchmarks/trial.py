"""Measure one contender in this process. `runner` starts it, and watches its memory."""

import json
import sys
import time
from collections.abc import Iterator
from importlib import import_module
from typing import Any

from .job import Epoch, Job

WARM_UP_SECONDS = 2.0
WATCHED_SECONDS = 1.0
OVERLAP_EPOCHS = 10


def endless(epoch: Epoch) -> Iterator[Any]:
    while True:
        yield from epoch()


def with_step(batches: Iterator[Any], seconds: float) -> Iterator[Any]:
    for batch in batches:
        yield batch
        time.sleep(seconds)


def rate(batches: Iterator[Any], seconds: float, job: Job, least: int = 0) -> float:
    """Samples a second, over at least `seconds` and `least` samples."""
    samples, began = 0, time.perf_counter()
    while samples < least or time.perf_counter() - began < seconds:
        samples += len(next(batches))
    if job.device == "cuda":
        import_module("torch").cuda.synchronize()
    return samples / (time.perf_counter() - began)


def wait_share(batches: Iterator[Any], step_seconds: float, steps: int) -> float:
    """The share of the time, from the first batch on, that a sleeping training loop waits."""
    next(batches)
    waited, began = 0.0, time.perf_counter()
    for _ in range(steps):
        time.sleep(step_seconds)
        asked = time.perf_counter()
        next(batches)
        waited += time.perf_counter() - asked
    return waited / (time.perf_counter() - began)


def main(request: dict[str, Any]) -> None:
    job = Job(**request["job"])
    module, _, name = request["function"].partition(".")
    make = getattr(import_module(f"{__package__}.contenders.{module}"), name)
    for library in request["imports"]:
        import_module(library)
    if not job.folder:
        job.data  # noqa: B018 - made before the clock starts

    began = time.perf_counter()
    batches = endless(make(job, **request["options"]))
    next(batches)
    result = {"first_batch": time.perf_counter() - began}
    if request["step_seconds"]:
        batches = with_step(batches, request["step_seconds"])
    rate(batches, WARM_UP_SECONDS, job)
    # At least one epoch, so that every contender pays for an epoch's end.
    result["rate"] = rate(batches, request["seconds"], job, least=job.samples)
    if request["training_step"]:
        step_seconds = request["training_step"] * job.batch_size / result["rate"]
        steps = OVERLAP_EPOCHS * job.samples // job.batch_size
        batches = endless(make(job, **request["options"]))
        result["waited"] = wait_share(batches, step_seconds, steps)
    # Reading a process's memory takes CPU time, so it is watched only after the timing.
    print(json.dumps(result), flush=True)
    rate(batches, WATCHED_SECONDS, job)
    print("done", flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
