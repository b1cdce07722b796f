"""Each check of the self-test fails on a planted fault."""

import json
import os
import subprocess
import sys
from functools import partial
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest

from dali_adapters.core import Loader, vision
from dali_adapters.core._arrays import registry
from dali_adapters.core._arrays.numpy import NumPyAdapter
from dali_adapters.core._cli import probe
from dali_adapters.core._cli.main import main
from dali_adapters.core._cli.selftest import checks, report
from dali_adapters.core._cli.selftest.subject import Subject, scenes
from dali_adapters.core._cli.selftest.trial import attempt
from dali_adapters.core._dali import availability
from dali_adapters.core._dali.vision import fields


class Planted(NumPyAdapter):
    name = "planted"
    array_types = ()


@pytest.fixture
def planted(monkeypatch):
    """An adapter to plant a fault in."""
    monkeypatch.setitem(registry._loaded, Planted.name, adapter := Planted())
    return adapter


def finding(check, framework="planted"):
    _, status, detail = attempt(check, checks.CHECKS[check], Subject(framework, None))
    return f"{status}: {detail}"


def test_without_a_gpu_it_says_why_and_exits_with_1():
    command = [sys.executable, "-m", "dali_adapters.core._cli", "doctor", "--gpu"]
    env = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    why = "DALI finds no GPU" if availability.has_driver() else "no NVIDIA driver is installed"
    assert done.returncode == 1 and why in done.stdout and "pixels" not in done.stdout


def test_a_gpu_that_no_framework_can_use_is_no_pass(monkeypatch, capsys):
    monkeypatch.setattr(report, "_machine", lambda device: [])
    monkeypatch.setattr(availability, "has_driver", lambda: True)
    assert main(["doctor", "--gpu", "--framework", "numpy"]) == 1
    assert "no installed framework can use the GPU" in capsys.readouterr().out


def test_a_crash_is_a_failure_and_keeps_the_findings_before_it(monkeypatch, tmp_path, capsys):
    (tmp_path / "plugin-1.dist-info").mkdir()
    (tmp_path / "plugin-1.dist-info/METADATA").write_text("Name: plugin\nVersion: 1\n")
    entry = "[dali_adapters.frameworks]\ncrashes = crashes:Crashes\n"
    (tmp_path / "plugin-1.dist-info/entry_points.txt").write_text(entry)
    (tmp_path / "crashes.py").write_text(
        "import os\nfrom dali_adapters.core.adapter import Adapter\n"
        "class Crashes(Adapter):\n"
        "    name, array_types = 'crashes', ()\n"
        "    from_numpy = to_numpy = lambda *_: os._exit(9)\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    assert main(["doctor", "--gpu", "--device", "cpu", "--framework", "crashes", "--json"]) == 1
    found = json.loads(capsys.readouterr().out)["crashes"]
    assert found["device"]["status"] == "ok" and found["process"]["status"] == "failed"
    assert "exit code 9" in found["process"]["detail"]


def test_the_operators_that_a_gpu_would_run_pass_on_the_cpu(planted, monkeypatch):
    """So the tolerances allow for DALI's resize."""
    epoch = Subject.epoch

    def by_its_own_route(self, loader):
        monkeypatch.setattr(fields, "uses_gpu", lambda pipeline: self.framework == "planted")
        return epoch(self, loader)

    monkeypatch.setattr(Subject, "epoch", by_its_own_route)
    pixels, *others = map(finding, ["pixels", "annotations", "bad_jpegs"])
    assert pixels.startswith("ok: within 0.") and "0.00" not in pixels
    assert [other[:3] for other in others] == ["ok:"] * 2, others


def on_images(change):
    return lambda array, gpu: change(array).copy() if array.ndim == 4 else array


@pytest.mark.parametrize(
    ("check", "change", "message"),
    [
        ("pixels", lambda images: images[..., ::-1], "differs from the CPU by"),
        ("pixels", lambda images: np.roll(images, 2, axis=2), "differs from the CPU by"),
        ("pixels", lambda images: images.astype(np.float64), "is float64"),
        ("annotations", lambda images: images[:, :, ::-1], "the box of sample 0 is at"),
        ("bad_jpegs", lambda images: np.roll(images, 1, axis=0), "differs from the good files"),
    ],
    ids=["BGR", "shifted", "type", "flipped", "rows moved"],
)
def test_wrong_pixels_are_found(planted, check, change, message):
    planted.from_numpy = on_images(change)
    assert (found := finding(check)).startswith("failed") and message in found


def test_a_batch_on_the_wrong_device_is_found(planted):
    planted.gpu_of = lambda value: 3
    assert "arrives on GPU 3, not on the CPU" in finding("pixels")


def test_a_mask_that_does_not_follow_the_image_is_found(planted, monkeypatch):
    mask = vision.View.mask
    monkeypatch.setattr(vision.View, "mask", lambda view, node: mask(view, node)[:, ::-1])
    assert finding("annotations").startswith("failed: the mask of sample 0 is at")


def reusing_memory(slots):
    """A hand-off that writes each array over the one of so many before it."""
    ring, turns = {}, count()

    def from_numpy(array, gpu):
        slot = ring.setdefault((next(turns) % slots, array.shape), np.empty_like(array))
        slot[...] = array
        return slot

    return from_numpy


class Queued:
    """An array whose sums are computed only when they are waited for, as on a busy stream."""

    def __init__(self, value):
        self.value = value

    def __add__(self, other):
        return Queued(lambda: self.value() + other.value())


@pytest.mark.parametrize(("reuses", "expected"), [(False, "ok"), (True, "failed: 996 of 1,000")])
def test_memory_that_is_reused_before_a_stream_has_read_it_is_found(planted, reuses, expected):
    hand_over = reusing_memory(8) if reuses else lambda array, gpu: array
    planted.from_numpy = lambda array, gpu: Queued(hand_over(array, gpu).copy)
    planted.to_numpy = lambda queued: queued.value()
    assert finding("handoff").startswith(expected)


def test_a_kept_batch_that_is_overwritten_is_found(planted):
    planted.from_numpy = reusing_memory(8)
    assert "of batch 0 has changed since it arrived" in finding("keeping")


def test_a_bad_jpeg_that_is_delivered_or_blamed_on_another_is_found(planted, monkeypatch):
    make = Subject.loader

    def with_source(change, self, source, *args, **options):
        return make(self, change(source), *args, **options)

    for change, message in [(lambda _: scenes(), "was delivered"), (reversed, "sample 5 is bad")]:
        loader = partial(with_source, lambda source, change=change: list(change(source)))
        monkeypatch.setattr(Subject, "loader", lambda *a, loader=loader, **k: loader(*a, **k))
        assert (found := finding("bad_jpegs")).startswith("failed") and message in found


def test_a_resume_that_starts_over_is_found(planted, monkeypatch):
    monkeypatch.setattr(Loader, "load_state_dict", lambda self, state: None)
    assert "which differs from an unbroken run" in finding("resume")


def test_a_resume_with_other_crops_is_found(planted, monkeypatch):
    def spoil(self, state, load=Loader.load_state_dict):
        load(self, state)
        planted.from_numpy = on_images(lambda images: images[:, :, ::-1])

    monkeypatch.setattr(Loader, "load_state_dict", spoil)
    assert "differs from an unbroken run by" in finding("resume")


def test_a_hang_is_a_failure(monkeypatch, capsys):
    monkeypatch.setattr(report, "_PATIENCE", 0)
    assert main(["doctor", "--gpu", "--device", "cpu", "--framework", "numpy"]) == 1
    assert "it had not ended after 0 seconds" in capsys.readouterr().out


def test_a_leak_on_the_host_is_found(planted):
    leaked = []
    planted.from_numpy = lambda array, gpu: leaked.append(array) or array
    assert finding("memory").startswith("failed: grows: +")


def test_a_leak_on_the_gpu_is_found(planted, monkeypatch):
    marks = iter([0, 2**30])
    monkeypatch.setattr(checks, "_WATCHED_EPOCHS", 1)
    monkeypatch.setattr(checks, "_memory_in_use", lambda gpu: {"here": 0, "there": next(marks)})
    assert finding("memory").startswith("failed: grows: +0 MiB here and +1024 MiB there")


@pytest.mark.parametrize(
    ("names", "clashes"),
    [
        ("nvidia-dali-cuda120 nvidia-nvimgcodec-cu12 nvidia-cublas-cu12 nvidia-cublas-cu13", False),
        ("nvidia-dali-cuda120 nvidia_dali_cuda130", True),
        ("nvidia-dali-cuda130 nvidia-dali-nightly-cuda130", True),
        ("nvidia-dali-cuda130 nvidia-nvimgcodec-cu12 nvidia-nvimgcodec-cu13", True),
    ],
)
def test_doctor_notices_two_builds_of_dali(monkeypatch, names, clashes):
    installed = [SimpleNamespace(name=name) for name in names.split()] * 2  # As on two paths.
    monkeypatch.setattr(probe, "distributions", lambda: installed)
    status, detail = probe.probe("dali")
    assert status == ("broken" if clashes else "ok")
    assert (f"pip uninstall {names.replace('_', '-')}`" in detail) == clashes
