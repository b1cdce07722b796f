"""`dataloader()` under Accelerate, the Hugging Face `Trainer` and Fabric, in two real processes."""

import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
import torch

from dali_adapters.torch import Loader

PROGRAM = Path(__file__).parent / "programs" / "trainers.py"
# The ranks meet through a file, so there is no port to agree on.
VARIABLES = {
    "WORLD_SIZE": "2",
    "LOCAL_WORLD_SIZE": "2",
    "MASTER_ADDR": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "OMP_NUM_THREADS": "1",
    "CUDA_VISIBLE_DEVICES": "",
    "HF_HUB_OFFLINE": "1",
}


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    """Each rank's results, by job."""
    folder, processes = tmp_path_factory.mktemp("trainers"), []
    with ExitStack() as stack:
        for rank in "01":
            variables = {**os.environ, **VARIABLES, "RANK": rank, "LOCAL_RANK": rank}
            process = subprocess.Popen([sys.executable, PROGRAM, folder], env=variables)
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
        while (codes := {process.poll() for process in processes}) != {0}:
            assert codes <= {0, None}, "a rank failed"
            time.sleep(0.05)
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in range(2)]


def plain(size, rank, epochs):
    loader = Loader(range(size), batch_size=4, shuffle=True, shard=(rank, 2))
    return [[batch.tolist() for batch in loader] for _ in range(epochs)]


def test_fabric_shards_nothing_again_and_resumes_in_a_later_epoch(ranks):
    for rank, results in enumerate(ranks):
        assert results["fabric"] == plain(17, rank, epochs=4)


def test_gather_for_metrics_gives_each_sample_once_whatever_is_left_for_the_last_step(ranks):
    for results in ranks:
        assert "17 partial indexed" in results["gathered"]
        for case, (tensors, objects) in results["gathered"].items():
            assert tensors == objects == list(range(int(case.split()[0]))), case


def test_a_sample_that_is_repeated_for_accelerate_is_reported_and_can_be_refused(ranks):
    first, second = (results["evened"] for results in ranks)
    assert first["None"] == first["True"] == [[[0, 1, 2, 3], [8, 9, 10, 11], [16]], []]
    assert second["True"] == [[[4, 5, 6, 7], [12, 13, 14, 15], [16]], []]
    batches, [warning] = second["None"]
    assert batches == second["True"][0]
    assert "even_batches=False" in warning
    assert first["False"] == [[[0, 1, 2, 3], [8, 9, 10, 11], [15]], []]
    assert second["False"] == [[[4, 5, 6, 7], [12, 13, 14], [16]], []]


def test_accelerates_saved_state_holds_the_position(ranks):
    for rank, results in enumerate(ranks):
        assert results["saved_state"] == plain(47, rank, epochs=3)


def test_sharding_it_again_is_refused(ranks):
    for results in ranks:
        assert ["already this rank's share" in text for text in results["sharded_again"]] == [
            True,
            True,
        ]


@pytest.mark.parametrize("step", [0, 1, 3, 5])
def test_the_trainer_resumes_with_the_unbroken_runs_batches_and_reads_no_others(ranks, step):
    if step and torch.__version__ < "2.6":
        pytest.skip("transformers refuses to load a checkpoint with this torch")
    for rank, results in enumerate(ranks):
        run = results["trainer"][str(step)]
        batches = [batch for epoch in plain(47, rank, epochs=3) for batch in epoch][2 * step :]
        assert run["trained"] == batches
        assert run["reads"] == sorted(index for batch in batches for index in batch)
        assert run["weight"] == results["trainer"]["0"]["weight"] != 0
        assert run["evaluated"] == list(range(19))
