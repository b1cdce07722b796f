"""The core's build hook: compile the resize kernel, on Linux for x86-64."""

import os
import shlex
import subprocess
import sys
import sysconfig
import tempfile
import zlib
from functools import cache
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

_SOURCE = Path("src/dali_adapters/core/_images/fused.c")
_WANTED = sysconfig.get_platform() == "linux-x86_64"

# A fused multiply-add would round differently from NumPy.
_FLAGS = ["-O3", "-ffp-contract=off", "-shared", "-fPIC", "-s"]
# DALI's own floor. The kernel takes only its allocator and memcpy from the C library.
_PLATFORM = "manylinux_2_28_x86_64"
_ZIG = [sys.executable, "-m", "ziglang", "cc", "-target", "x86_64-linux-gnu.2.28"]


class Kernel(BuildHookInterface):  # type: ignore[type-arg]
    def dependencies(self) -> list[str]:
        return ["ziglang>=0.17"] if _WANTED and not _system_compiler() else []

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if not _WANTED:
            return
        source, editable = Path(self.root, _SOURCE), version == "editable"
        self._scratch = tempfile.TemporaryDirectory(dir=self.root if editable else None)
        built = Path(self._scratch.name, f"fused-{zlib.crc32(source.read_bytes()):08x}.so")
        subprocess.run([*(_system_compiler() or _ZIG), *_FLAGS, source, "-o", built], check=True)
        if editable:
            # Moved into place: other processes may be building it too, or have it loaded.
            built.replace(source.with_name(built.name))
        else:
            in_wheel = _SOURCE.relative_to("src").with_name(built.name)
            build_data["force_include"][str(built)] = str(in_wheel)
            build_data.update(pure_python=False, tag=f"py3-none-{_PLATFORM}")

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        if _WANTED:
            self._scratch.cleanup()


@cache
def _system_compiler() -> list[str] | None:
    """The command of the system's C compiler, if it has one with the headers that we need."""
    command = shlex.split(os.environ.get("CC") or "cc")
    program = b"#include <immintrin.h>\n#include <stdlib.h>\n"
    with tempfile.TemporaryDirectory() as scratch:
        trial = [*command, *_FLAGS, "-x", "c", "-", "-o", f"{scratch}/trial.so"]
        try:
            subprocess.run(trial, input=program, capture_output=True, check=True)
        except (OSError, subprocess.CalledProcessError):
            return None
    return command
