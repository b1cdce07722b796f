"""The adapter in the docs installs, is found by its entry point, and passes the suite."""

import os
import re
import subprocess
import sys
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs" / "writing-an-adapter.md"


def test_the_documented_adapter_installs_and_passes_the_suite(tmp_path):
    project, site, elsewhere = (tmp_path / name for name in ("project", "site", "elsewhere"))
    project.mkdir()
    elsewhere.mkdir()
    files = dict(re.findall(r'^```\w+ title="(.+?)"\n(.*?)^```', PAGE.read_text(), re.M | re.S))
    for name, text in files.items():
        ((elsewhere if name.startswith("test_") else project) / name).write_text(text)

    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check"]
    install = [sys.executable, "-m", "pip", "install", *offline, "--target", site, project]
    subprocess.run(install, check=True)
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q"],
        cwd=elsewhere,
        env={**os.environ, "PYTHONPATH": str(site), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.search(r"^\d\d passed", done.stdout, re.M), done.stdout
    assert "skipped" not in done.stdout
