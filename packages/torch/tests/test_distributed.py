"""Real gloo jobs on loopback. Each launch runs many cases, as starting it costs the most."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from dali_adapters.torch import Loader

PROGRAMS = Path(__file__).parent / "programs"
WORLDS = pytest.mark.parametrize("world", [2, 3])
SIZES = pytest.mark.parametrize("size", [17, 25, 47])


def loopback():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    return {
        **os.environ,
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(port),
        "GLOO_SOCKET_IFNAME": "lo",
        "OMP_NUM_THREADS": "1",
        "CUDA_VISIBLE_DEVICES": "",
    }


@contextmanager
def launch(folder, world, *jobs):
    """The ranks, which get SIGKILL if they are still running at the end."""
    command, shared = [sys.executable, PROGRAMS / "ranks.py", folder, *jobs], loopback()
    ranks = [
        subprocess.Popen(command, env={**shared, "TEST_RANK": str(rank), "TEST_WORLD": str(world)})
        for rank in range(world)
    ]
    try:
        yield ranks
    finally:
        for rank in ranks:
            rank.kill()
        for rank in ranks:
            rank.wait()


def wait(ranks, until=lambda: False):
    while not until() and (codes := {rank.poll() for rank in ranks}) != {0}:
        assert codes <= {0, None}, "a rank failed"
        time.sleep(0.05)


def read(folder, job, world):
    files = [folder / f"{job}.{world}.{rank}.json" for rank in range(world)]
    return [json.loads(file.read_text()) for file in files]


@pytest.fixture(scope="module")
def killed(tmp_path_factory):
    """The folder of a job on 2 ranks that was killed in its second epoch, after a checkpoint."""
    folder = tmp_path_factory.mktemp("ranks")
    jobs = "epochs", "orders", "lightning", "lightning resumed", "unbroken", "doomed"
    with launch(folder, 2, *jobs) as ranks:
        wait(ranks, until=lambda: len(list(folder.glob("doomed.?"))) == 2)
    assert [rank.returncode for rank in ranks] == [-signal.SIGKILL] * 2
    return folder


@pytest.fixture(scope="module")
def results(killed):
    """A function from a job and a world size to each rank's result."""
    with launch(killed, 3, "epochs", "orders", "elastic", "lightning elastic") as ranks:
        wait(ranks)
    return lambda job, world: read(killed, job, world)


def in_order(ranks):
    """The rows of each rank's batches, step by step and rank by rank. Fails on unequal steps."""
    return [row for step in zip(*ranks, strict=True) for batch in step for row in batch]


def alone(source, epochs=1, **settings):
    loader = Loader(source, batch_size=4, **settings)
    return [index for _ in range(epochs) for batch in loader for index in batch.tolist()]


@WORLDS
@SIZES
def test_each_sample_arrives_once_in_equal_steps_with_no_empty_batch(results, world, size):
    ranks = [rank[str(size)] for rank in results("epochs", world)]
    orders = [in_order([rank["epochs"][epoch] for rank in ranks]) for epoch in (0, 1)]
    assert sorted(orders[0]) == sorted(orders[1]) == list(range(size))
    assert orders[0] + orders[1] == alone(range(size), 2, shuffle=True)
    for rank in ranks:
        assert all(len(batches) == rank["len"] and all(batches) for batches in rank["epochs"])


@WORLDS
@SIZES
def test_a_metric_over_all_ranks_equals_that_of_one_process(results, world, size):
    expected = sum(index**2 for index in range(size)) / size
    assert [rank[str(size)]["metric"] for rank in results("epochs", world)] == [expected] * world


@WORLDS
def test_a_stream_and_a_global_sampler_are_sharded_like_any_order(results, world):
    ranks = results("orders", world)
    assert in_order([rank["stream"] for rank in ranks]) == alone(lambda: iter(range(25)), shuffle=8)
    assert in_order([rank["global sampler"] for rank in ranks]) == list(range(23, 10, -1))


@WORLDS
def test_an_explicit_shard_wins_over_the_process_group(results, world):
    assert [rank["explicit"] for rank in results("orders", world)] == [
        [[0, 1, 2, 3], [4, 5]]
    ] * world


@WORLDS
def test_a_distributed_sampler_is_not_sharded_twice_and_gets_each_epoch(results, world):
    for rank in results("orders", world):
        (first, first_indices), (second, second_indices) = rank["distributed sampler"]
        assert in_order([first]) == first_indices != second_indices == in_order([second])
        assert len(first_indices) == 24 // world


def test_torchruns_variables_give_the_rank_when_iteration_starts(monkeypatch):
    loader = Loader(range(8), batch_size=2)
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert [batch.tolist() for batch in loader] == [[2, 3], [6, 7]]


def test_a_killed_job_restarted_on_as_many_ranks_ends_with_the_same_weights(killed):
    with launch(killed, 2, "resumed") as ranks:
        wait(ranks)
    for resumed, unbroken in zip(
        read(killed, "resumed", 2), read(killed, "unbroken", 2), strict=True
    ):
        assert resumed["steps"] == unbroken["steps"][8:]
        assert resumed["weights"] == unbroken["weights"]


def test_a_killed_job_restarted_on_more_ranks_sees_the_remaining_augmented_samples(results):
    remaining = in_order([rank["steps"][8:] for rank in results("unbroken", 2)])
    assert len(remaining) == 2 * 47 - 16
    assert in_order([rank["steps"] for rank in results("elastic", 3)]) == remaining


def test_lightning_ddp_trains_validates_and_predicts_on_each_sample_once(killed):
    ranks = read(killed, "lightning", 2)
    assert in_order([rank["trained"] for rank in ranks]) == alone(range(47), 2, shuffle=True)
    assert in_order([rank["predicted"] for rank in ranks]) == list(range(17))
    expected = sum(index**2 for index in range(17)) / 17
    assert [rank["metric"] for rank in ranks] == pytest.approx([expected] * 2)


def test_lightning_ddp_resumes_within_an_epoch(killed):
    pairs = zip(read(killed, "lightning resumed", 2), read(killed, "lightning", 2), strict=True)
    for resumed, unbroken in pairs:
        assert resumed == {**unbroken, "trained": unbroken["trained"][2:]}


def test_lightning_ddp_resumes_on_more_ranks_with_the_remaining_samples(results):
    trained = in_order([rank["trained"] for rank in results("lightning elastic", 3)])
    assert trained == alone(range(47), 2, shuffle=True)[32:]


def test_loaders_and_attached_hooks_survive_ddp_spawn(tmp_path):
    subprocess.run([sys.executable, PROGRAMS / "spawned.py", tmp_path], env=loopback(), check=True)
    ranks = read(tmp_path, "spawned", 2)
    for stage, size in [("train", 17), ("val", 8)]:
        assert sorted(-value - 100 for rank in ranks for value in rank[stage]) == list(range(size))
