"""The core's build hook: compile each C file to a library of its own, on Linux for x86-64."""

import os
import shlex
import subprocess
import sysconfig
import tempfile
import zlib
from functools import cache
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

_WANTED = sysconfig.get_platform() == "linux-x86_64"

# A fused multiply-add would round differently from NumPy.
_FLAGS = ["-O3", "-ffp-contract=off", "-shared", "-fPIC", "-s"]
# DALI's own floor. Our files take nothing from the C library that is newer.
_PLATFORM = "manylinux_2_28_x86_64"


class Kernel(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if not (compiler := _compiler()):
            if _WANTED:
                self.app.display_warning("no C compiler was found, so images will load more slowly")
            return
        package, editable = Path(self.root, "src"), version == "editable"
        self._scratch = tempfile.TemporaryDirectory(dir=self.root if editable else None)
        for source in package.rglob("*.c"):
            name = f"{source.stem}-{zlib.crc32(source.read_bytes()):08x}.so"
            built, beside = Path(self._scratch.name, name), source.with_name(name)
            subprocess.run([*compiler, *_FLAGS, source, "-o", built], check=True)
            if editable:
                # Moved into place: other processes may be building it too, or have it loaded.
                built.replace(beside)
            else:
                build_data["force_include"][str(built)] = str(beside.relative_to(package))
                build_data.update(pure_python=False, tag=f"py3-none-{_PLATFORM}")

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        if _compiler():
            self._scratch.cleanup()


@cache
def _compiler() -> list[str] | None:
    """The command of the system's C compiler, if it has one with the headers that we need."""
    if not _WANTED:
        return None
    command = shlex.split(os.environ.get("CC") or "cc")
    program = b"#include <immintrin.h>\n#include <stdlib.h>\n"
    with tempfile.TemporaryDirectory() as scratch:
        trial = [*command, *_FLAGS, "-x", "c", "-", "-o", f"{scratch}/trial.so"]
        try:
            subprocess.run(trial, input=program, capture_output=True, check=True)
        except (OSError, subprocess.CalledProcessError):
            return None
    return command
