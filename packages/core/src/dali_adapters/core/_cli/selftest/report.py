"""Give each framework its trial, and print a report that can be pasted into an issue."""

import json
import os
import shutil
import subprocess
import sys
import time
from importlib.util import find_spec

from ..._arrays.registry import framework_names
from ..._loader.device import check_device
from ..probe import probe
from .trial import MARK, Finding

_PATIENCE = 300
# Otherwise these two would leave DALI little of the GPU's memory.
_SHARING = {"TF_FORCE_GPU_ALLOW_GROWTH": "true", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}


def run(device: str, frameworks: list[str] | None, *, as_json: bool) -> int:
    """Gives 0 if some framework ran the checks and none failed one; otherwise 1."""
    began = time.monotonic()
    report: dict[str, dict[str, dict[str, str]]] = {}

    def record(part: str, finding: Finding) -> None:
        report.setdefault(part, {})[finding.check] = {
            "status": finding.status,
            "detail": finding.detail,
        }
        if not as_json:
            print(f"{part:<7} {finding.check:<12} {finding.status:<8} {finding.detail}", flush=True)

    machine = _machine(device)
    for finding in machine:
        record("machine", finding)
    if all(finding.status == "ok" for finding in machine):
        check_device(device)
        # One at a time, as they would disturb each other's timing and memory.
        for framework in frameworks or _installed(device):
            for finding in _trial(framework, device):
                record(framework, finding)
    statuses = [finding["status"] for part in report.values() for finding in part.values()]
    has_passed = "failed" not in statuses and any("speed" in part for part in report.values())
    if as_json:
        print(json.dumps(report, indent=2))
    elif has_passed:
        print(f"All checks passed on {device}, in {time.monotonic() - began:.0f} seconds.")
    elif "failed" in statuses:
        print(f"{statuses.count('failed')} failed.")
    else:
        print("Nothing was checked, as no installed framework can use the GPU.")
    return int(not has_passed)


def _machine(device: str) -> list[Finding]:
    findings = []
    for name in ["dali"] if device == "cpu" else ["dali", "gpu"]:
        status, detail = probe(name)
        if name == "gpu" and status == "ok" and shutil.which("nvidia-smi"):
            query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
            cards = subprocess.run(query, capture_output=True, text=True).stdout.splitlines()
            detail += f" ({'; '.join(dict.fromkeys(cards))})"
        findings.append(Finding(name, "ok" if status == "ok" else "failed", detail))
    return findings


def _installed(device: str) -> list[str]:
    names = [name for name in framework_names() if name not in ("numpy", "cupy")]
    if device == "cpu":
        return ["numpy", *names]
    return [*names, "cupy"] if find_spec("cupy") else names


def _trial(framework: str, device: str) -> list[Finding]:
    """In a new process, so that a crash or a hang is a finding, and keeps those before it."""
    command = [sys.executable, "-m", f"{__package__}.trial", framework, device]
    try:
        done = subprocess.run(
            command, capture_output=True, timeout=_PATIENCE, env=_SHARING | os.environ
        )
        output, last_words = done.stdout, done.stderr.strip().rpartition(b"\n")[2]
        end = (
            done.returncode
            and f"exit code {done.returncode}. {last_words.decode(errors='replace')}"
        )
    except subprocess.TimeoutExpired as timeout:
        output, end = timeout.stdout or b"", f"it had not ended after {_PATIENCE} seconds"
    lines = output.decode(errors="replace").splitlines()
    found = [Finding(*json.loads(line[len(MARK) :])) for line in lines if line.startswith(MARK)]
    return [*found, Finding("process", "failed", end.strip())] if end else found
