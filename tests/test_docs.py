"""The code blocks of each page run in order, in a folder that holds a few photos and shards."""

import io
import re
import shlex
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

ROOT = Path(__file__).parents[1]
PAGES = {
    "README": ROOT / "README.md",
    "CONTRIBUTING": ROOT / "CONTRIBUTING.md",
    **{page.stem: page for page in sorted(ROOT.glob("docs/*.md"))},
    **{f"package-{page.parent.name}": page for page in sorted(ROOT.glob("packages/*/README.md"))},
}


def blocks(page):
    """The language and the text of each code block."""
    return re.findall(r"^```(.*?)\n(.*?)^```", page.read_text(), re.M | re.S)


def program_of(page):
    return "\n\n".join(text for language, text in blocks(page) if language == "python")


def uses_of(tool, page):
    """The arguments of each line that calls `tool` in a shell."""
    shell = "".join(text for language, text in blocks(page) if language == "console")
    lines = re.findall(rf"^\$ {tool} (.*)", shell, re.M)
    return [shlex.split(line, comments=True) for line in lines]


def make_photos(root):
    rng, rows = np.random.default_rng(0), ["path,label"]
    for label in ("cat", "dog"):
        (root / label).mkdir(parents=True)
        for number in range(12):
            pixels = rng.integers(256, size=(48, 64, 3), dtype=np.uint8)
            Image.fromarray(pixels).save(root / label / f"{number}.jpg")
            rows.append(f"{label}/{number}.jpg,{label}")
    (root / "labels.csv").write_text("\n".join(rows))


def make_shards(folder):
    for label, name in enumerate(("cat", "dog")):
        with tarfile.open(folder / f"train-{label:03}.tar", "w") as archive:
            for path in sorted((folder / "photos" / name).iterdir()):
                for ending, data in [("jpg", path.read_bytes()), ("cls", b"%d" % label)]:
                    member = tarfile.TarInfo(f"{name}/{path.stem}.{ending}")
                    member.size = len(data)
                    archive.addfile(member, io.BytesIO(data))


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=name, marks=[pytest.mark.mxnet] * name.endswith("mxnet"))
        for name, page in PAGES.items()
        if program_of(page) or uses_of("dali-adapters", page)
    ],
)
def test_the_code_of_a_page_runs(page, tmp_path, monkeypatch):
    def python(*arguments):
        command = [sys.executable, *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert not any("://" in text for _, text in blocks(page)), "it would reach the network"
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "user-cache"))
    make_photos(tmp_path / "photos")
    make_shards(tmp_path)
    (tmp_path / "page.py").write_text(program_of(page))
    result = python("page.py")
    assert result.returncode == 0, result.stderr
    for arguments in uses_of("dali-adapters", page):
        result = python("-m", "dali_adapters.core._cli", *arguments)
        lacks_a_gpu = "--gpu" in arguments and "no NVIDIA driver" in result.stdout
        assert result.returncode == int(lacks_a_gpu), result.stdout + result.stderr


def test_every_target_of_make_that_a_page_names_exists():
    targets = {arguments[0] for page in PAGES.values() for arguments in uses_of("make", page)}
    assert "test" in targets
    assert targets <= set(re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.M))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_within_the_project_leads_somewhere():
    broken = []
    for page in PAGES.values():
        prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.S)
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append((page.name, file, anchor))
    assert broken == []
