"""Say which of DALI, the GPU and the frameworks are usable, and why not."""

import argparse
import json
import platform
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version

from tqdm import tqdm

from .._arrays.registry import framework_names
from .selftest import report as selftest

_PARTS = ("dali", "gpu", "numpy", "torch", "jax", "tf", "mxnet", "cupy")
_PATIENCE = 180


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--json", action="store_true", help="print the report as JSON")
    add("--gpu", action="store_true", help="test each framework's GPU path, and time it")
    add("--device", help="with --gpu: cuda (default) or cuda:N; or cpu, to try the test itself")
    add("--framework", nargs="+", metavar="NAME", help="with --gpu: these, not all installed")


def run(arguments: argparse.Namespace) -> int:
    if not arguments.gpu and (arguments.device or arguments.framework):
        raise ValueError("--device and --framework belong to --gpu")
    if arguments.device == "auto":
        raise ValueError("--device auto could fall back to the CPU; pass cuda, cuda:N or cpu")
    if not arguments.json:
        print(
            f"dali-adapters {version('dali-adapters-core')} on Python {platform.python_version()}, "
            f"{platform.system()} {platform.machine()}"
        )
    if arguments.gpu:
        return selftest.run(arguments.device or "cuda", arguments.framework, as_json=arguments.json)
    names = list(dict.fromkeys([*_PARTS, *framework_names()]))
    with ThreadPoolExecutor(len(names)) as pool:
        bar = tqdm(pool.map(_examine, names), "Trying", len(names), leave=False, disable=None)
        report = dict(zip(names, list(bar), strict=True))
    if arguments.json:
        print(json.dumps(report, indent=2))
    else:
        for name, finding in report.items():
            print(f"{name:<7} {finding['status']:<8} {finding['detail']}")
    return int(any(finding["status"] == "broken" for finding in report.values()))


def _examine(name: str) -> dict[str, str]:
    """In a new process: a broken framework can crash on import, or spoil the next one's."""
    command = [sys.executable, "-m", f"{__package__}.probe", name]
    try:
        done = subprocess.run(command, capture_output=True, timeout=_PATIENCE)
    except subprocess.TimeoutExpired:
        return {"status": "broken", "detail": f"it gave no answer in {_PATIENCE} seconds"}
    if done.returncode == 0:
        status, detail = json.loads(done.stdout.splitlines()[-1])
        return {"status": status, "detail": detail}
    last_words = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    detail = f"it ended Python with exit code {done.returncode}. {last_words}"
    return {"status": "broken", "detail": detail.strip()}
