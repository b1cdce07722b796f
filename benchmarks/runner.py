"""Run each contender in a process of its own, in interleaved rounds."""

import json
import os
import select
import signal
import subprocess
import tempfile
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import psutil
from tqdm import tqdm

from .workload import Contender, Workload

Trials = dict[str, list[dict[str, float]]]
"""For each contender, its result in each round."""

_ROOT = Path(__file__).parents[1]


def run_workload(
    workload: Workload, rounds: int, seconds: float, pythons: dict[str | None, str]
) -> Trials:
    """`pythons` has the interpreter for each `Contender.python`."""
    trials: Trials = {contender.name: [] for contender in workload.contenders}
    order = [
        contender
        for number in range(rounds)
        for contender in workload.contenders[:: -1 if number % 2 else 1]
    ]
    for contender in tqdm(order, desc=workload.title, leave=False, disable=None):
        request = _request(workload, contender, seconds)
        trials[contender.name].append(_trial(pythons[contender.python], request))
    return trials


def _request(workload: Workload, contender: Contender, seconds: float) -> dict[str, Any]:
    job = replace(workload.job, samples=workload.job.samples * contender.scale)
    steps = {"training_step": workload.training_step, "step_seconds": workload.step_seconds}
    return asdict(contender) | steps | {"job": asdict(job), "seconds": seconds}


def _trial(python: str, request: dict[str, Any]) -> dict[str, float]:
    command = [python, "-m", f"{__package__}.trial", json.dumps(request)]
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with (
        tempfile.TemporaryFile("w+") as log,
        tempfile.TemporaryDirectory() as scratch,  # A trial is killed, so it cannot clean up.
        subprocess.Popen(
            command,
            cwd=_ROOT,
            env=os.environ | {"TMPDIR": scratch},
            stderr=log,
            start_new_session=True,
            **pipes,
        ) as child,
    ):
        assert child.stdout
        try:
            line, peak = child.stdout.readline(), 0
            while not select.select([child.stdout], [], [], 0.02)[0]:
                peak = max(peak, _memory(psutil.Process(child.pid)))
            finished = child.stdout.readline() == b"done\n"
        finally:
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)  # Not every peer stops its workers.
        if not finished:
            log.seek(0)
            raise RuntimeError(f"{request['name']} failed:\n{log.read()}")
    result: dict[str, float] = json.loads(line)
    return result | {"memory": peak / 2**20}


def _memory(root: psutil.Process) -> int:
    """The proportional set size of a process and its children: shared pages count once."""
    total = 0
    with suppress(psutil.NoSuchProcess):
        for process in [root, *root.children(recursive=True)]:
            total += process.memory_full_info().pss
    return total
