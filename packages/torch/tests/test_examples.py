"""The PyTorch examples run as their users run them, and learn."""

import os
import re
import runpy
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from accelerate.state import AcceleratorState

EXAMPLES = Path(__file__).parents[3] / "examples"


@pytest.fixture(scope="module")
def shapes(tmp_path_factory):
    """Four classes, so guessing gets 25%."""
    return runpy.run_path(EXAMPLES / "photos.py")["draw_shapes"](tmp_path_factory.mktemp("shapes"))


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.chdir(tmp_path)

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # More would spin against the tests that run beside these.
    yield run
    torch.set_num_threads(threads)


def accuracies(output):
    return [float(number) for number in re.findall(r"accuracy ([\d.]+)%", output)]


def test_train_torch_learns(run):
    assert accuracies(run("train_torch.py", "--epochs", 5))[-1] > 80


@pytest.mark.filterwarnings("ignore")
def test_train_lightning_learns_and_continues_from_its_checkpoint(run, shapes, tmp_path):
    run("train_lightning.py", shapes, "--epochs", 1, "--checkpoints", tmp_path / "run")
    output = run("train_lightning.py", shapes, "--epochs", 5, "--checkpoints", tmp_path / "run")
    assert "step 125: " in output
    # A run that started afresh would keep the first one's files, and add its own.
    assert {path.stem for path in (tmp_path / "run").iterdir()} == {"epoch=4-step=120", "last"}
    assert accuracies(output)[-1] > 80


@pytest.mark.xfail(
    torch.__version__ < "2.6",
    reason="transformers refuses to load a checkpoint with this torch",
    raises=ValueError,
    strict=True,
)
def test_train_hugging_face_learns_and_a_resumed_run_ends_with_the_same_weights(
    run, shapes, tmp_path, request
):
    request.addfinalizer(lambda: AcceleratorState._reset_state(reset_partial_state=True))
    assert accuracies(run("train_hugging_face.py", shapes, "--checkpoints", "whole"))[-1] > 80
    # An epoch has 25 steps, so this checkpoint lies within the third.
    shutil.copytree(tmp_path / "whole/checkpoint-60", tmp_path / "rest/checkpoint-60")
    assert "step 100: " in run("train_hugging_face.py", shapes, "--checkpoints", "rest")
    assert not (tmp_path / "rest/checkpoint-30").exists()
    whole, rest = (
        tmp_path / name / "checkpoint-100/model.safetensors" for name in ("whole", "rest")
    )
    assert whole.read_bytes() == rest.read_bytes()


def test_train_torchrun_learns_and_continues_on_another_number_of_ranks(
    run, shapes, tmp_path, monkeypatch
):
    with socket.socket() as one, socket.socket() as other:
        for probe in one, other:
            probe.bind(("127.0.0.1", 0))
        ports = [str(probe.getsockname()[1]) for probe in (one, other)]
    arguments = shapes, "--checkpoint", tmp_path / "run.pt"
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    with monkeypatch.context() as single:
        ranks = {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "1"}
        for name, value in {**ranks, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": ports[0]}.items():
            single.setenv(name, value)
        run("train_torchrun.py", *arguments, "--epochs", 2)

    torchrun = sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"
    address = "--master-addr=127.0.0.1", "--local-addr=127.0.0.1", f"--master-port={ports[1]}"
    output = subprocess.check_output(
        [*torchrun, *address, EXAMPLES / "train_torchrun.py", *arguments, "--epochs=5"],
        env={**os.environ, "CUDA_VISIBLE_DEVICES": ""},
        text=True,
    )
    assert re.findall(r"epoch (\d): .* on 200 images", output) == ["3", "4", "5"]
    assert accuracies(output)[-1] > 80
