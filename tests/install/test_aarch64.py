"""Every requirement has a wheel for Linux on aarch64. uv can resolve for another platform."""

import subprocess
import sys
from pathlib import Path

import pytest
import tomllib

PROJECTS = sorted(Path(__file__).parents[2].glob("packages/*/pyproject.toml"))


def resolve(requirements, platform):
    command = [sys.executable, "-m", "uv", "pip", "compile", "-", "--no-config", "--no-cache"]
    command += ["--python-platform", platform, "--python-version", "3.11", "--only-binary", ":all:"]
    return subprocess.run(command, input="\n".join(requirements), capture_output=True, text=True)


@pytest.mark.parametrize("file", PROJECTS, ids=lambda file: file.parent.name)
def test_a_package_and_its_extras_need_no_compiler_on_aarch64(file):
    project = tomllib.loads(file.read_text())["project"]
    groups = [project["dependencies"], *project.get("optional-dependencies", {}).values()]
    theirs = [r for group in groups for r in group if not r.startswith("dali-adapters")]
    done = resolve(theirs, "aarch64-manylinux_2_28")
    assert theirs and done.returncode == 0, done.stderr


def test_a_requirement_without_a_wheel_for_the_platform_is_noticed():
    done = resolve(["nvidia-dali-cuda120>=2.3"], "aarch64-apple-darwin")
    assert done.returncode != 0 and "wheels" in done.stderr
