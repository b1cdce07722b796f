"""The Python blocks of each page run in order, in a folder that holds a few photos."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]


def program_of(page):
    return "\n\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text(), re.M | re.S))


def make_photos(root):
    rng, rows = np.random.default_rng(0), ["path,label"]
    for label in ("cat", "dog"):
        (root / label).mkdir(parents=True)
        for number in range(12):
            pixels = rng.integers(256, size=(48, 64, 3), dtype=np.uint8)
            Image.fromarray(pixels).save(root / label / f"{number}.jpg")
            rows.append(f"{label}/{number}.jpg,{label}")
    (root / "labels.csv").write_text("\n".join(rows))


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.stem, marks=[pytest.mark.mxnet] * (page.stem == "mxnet"))
        for page in PAGES
        if program_of(page)
    ],
)
def test_the_code_of_a_page_runs(page, tmp_path):
    make_photos(tmp_path / "photos")
    (tmp_path / "page.py").write_text(program_of(page))
    command = [sys.executable, "page.py"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_within_the_project_leads_somewhere():
    broken = []
    for page in PAGES:
        prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.S)
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append((page.name, file, anchor))
    assert broken == []
