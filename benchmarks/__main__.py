"""Measure dali-adapters beside its peers, and print a Markdown table for each workload."""

import argparse
import json
import os
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from .report import draw_chart, table
from .runner import run_workload
from .workloads import WORKLOADS


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("photos", type=Path, help="a folder of JPEG photos, with a sub-folder for each class")
    add("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    add("--only", nargs="+", metavar="WORD", help="besides ours, the contenders with such a word")
    add("--rounds", type=int, default=5)
    add("--seconds", type=float, default=3.0, help="the least time that a trial is timed for")
    add("--device", choices=["cpu", "cuda"], default="cpu")
    add("--mxnet-python", help="an interpreter with MXNet, which needs an older NumPy than JAX")
    add("--ffcv-python", help="an interpreter with FFCV, as tools/install-ffcv makes one")
    add("--other-python", help="an interpreter with another version of dali-adapters")
    add("--json", type=Path, help="a file for every trial's figures")
    add("--chart", type=Path, help="a picture to draw")
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    cpus = len(os.sched_getaffinity(0))
    pythons = {None: sys.executable, "mxnet": arguments.mxnet_python, "ffcv": arguments.ffcv_python}
    pythons["other"] = arguments.other_python
    print(f"{cpus} CPUs, device {arguments.device}, median of {arguments.rounds} rounds\n")
    results = {}
    for workload in map(WORKLOADS.__getitem__, arguments.workloads):
        first, *others = workload.contenders
        if arguments.only:
            others = [c for c in others if any(word in c.name for word in arguments.only)]
        contenders = [c for c in [first, *others] if c.on_gpu or arguments.device == "cpu"]
        contenders = [c for c in contenders if pythons[c.python]]
        if first not in contenders:
            continue
        with tempfile.TemporaryDirectory() as scratch:
            job = replace(workload.job, cpus=cpus, device=arguments.device)
            if workload.prepare:
                workload.prepare(arguments.photos, Path(scratch))
                job = replace(job, folder=scratch)
            chosen = replace(workload, job=job, contenders=contenders)
            trials = run_workload(chosen, arguments.rounds, arguments.seconds, pythons)
        results[workload.title] = trials
        print(table(workload.title, trials, workload.ratios), flush=True)
    if arguments.json:
        arguments.json.write_text(json.dumps(results, indent=1))
    if arguments.chart:
        draw_chart(results, arguments.chart)


if __name__ == "__main__":
    main()
