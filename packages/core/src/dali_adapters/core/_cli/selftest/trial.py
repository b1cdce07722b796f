"""Run the checks on one framework, in a process of its own, and print a line for each finding."""

import json
import sys
from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

from ..._arrays.registry import get_adapter
from ..._loader.device import choose_gpu
from ..probe import version_of
from .checks import CHECKS
from .speed import speed
from .subject import Fault, Subject, place

MARK = "finding: "


class Finding(NamedTuple):
    """What one check showed."""

    check: str
    status: Literal["ok", "failed", "skipped"]
    detail: str


def findings(framework: str, device: str) -> Iterator[Finding]:
    """First the framework's version and device, then the checks, then the timing."""
    adapter = get_adapter(framework)
    version = version_of(framework)
    if device != "cpu" and adapter.current_gpu() is None:
        yield Finding("device", "skipped", f"{version} finds no GPU; is it a build without CUDA?")
        return
    subject = Subject(framework, choose_gpu(device, adapter, with_dali=True))
    yield Finding("device", "ok", f"{version}, on {place(subject.gpu)}")
    for name, check in {**CHECKS, "speed": speed}.items():
        yield attempt(name, check, subject)


def attempt(name: str, check: Callable[[Subject], str], subject: Subject) -> Finding:
    """Run one check. Whatever it raises is its finding."""
    try:
        return Finding(name, "ok", check(subject))
    except Fault as fault:
        return Finding(name, "failed", str(fault))
    except Exception as error:
        return Finding(name, "failed", f"{type(error).__name__}: {error}")


if __name__ == "__main__":
    for finding in findings(*sys.argv[1:]):
        print(f"\n{MARK}{json.dumps(finding)}", flush=True)
