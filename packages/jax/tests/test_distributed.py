"""Two real `jax.distributed` processes on loopback."""

import json
import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from dali_adapters import core


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    script = Path(__file__).with_name("two_processes.py")
    env = {**os.environ, "no_proxy": "127.0.0.1"}
    logs = [tmp_path_factory.mktemp("rank") / "output" for _ in range(2)]
    processes = []
    try:
        for rank, log in enumerate(logs):
            with log.open("w") as output:
                command = [sys.executable, script, str(rank), address]
                processes.append(subprocess.Popen(command, stdout=output, env=env))
        assert [process.wait(150) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
            process.wait()
    return [json.loads(re.search(r"^\{.*$", log.read_text(), re.M)[0]) for log in logs]


def whole(first, second):
    """The global array. Shards that overlap must agree, and together they must cover it."""
    assert first["shape"] == second["shape"]
    array = np.full(first["shape"], np.nan)
    for index, values in first["shards"] + second["shards"]:
        part = array[tuple(slice(*bounds) for bounds in index)]
        assert (np.isnan(part) | (part == values)).all()
        part[...] = values
    assert not np.isnan(array).any()
    return array.astype(int)


def test_a_loader_made_before_the_cluster_finds_its_rank(seen):
    assert [each["early"] for each in seen] == [[[0, 1, 2], [6, 7]], [[3, 4, 5], [8, 9]]]


@pytest.mark.parametrize(
    ("name", "rows"),
    [
        ("rows", 8),
        ("model axis within a process", 8),
        ("model axis across processes", 4),
        ("replicas across processes", 4),
        ("replicated", 4),
        ("reversed", 8),
        ("interleaved", 8),
    ],
)
def test_two_processes_build_the_right_global_batch(seen, name, rows):
    first, second = (each[name] for each in seen)
    assert first["len"] == second["len"] == len(first["steps"]) == -(-21 // rows)
    assert first["state"] == second["state"]
    alone = core.Loader(range(21), batch_size=rows, shuffle=True)
    for mine, theirs, wanted in zip(first["steps"], second["steps"], alone, strict=True):
        batch, indices, mask = map(whole, mine, theirs)
        real = indices[mask == 1].tolist()
        assert batch.shape == (rows, 2)
        assert batch[mask == 1].tolist() == [[index, 100 + index] for index in real]
        order = sorted if name == "interleaved" else list
        assert order(real) == order(wanted.tolist())


def test_an_explicit_shard_wins(seen):
    [step] = zip(*(each["own sources"] for each in seen), strict=True)
    assert whole(*step).tolist() == [0, 1, 100, 101]


def test_a_mesh_of_local_devices_still_shards_by_process(seen):
    assert [each["local mesh"] for each in seen] == [[[0, 1], [4, 5]], [[2, 3], [6, 7]]]


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ("short", 'last step has 5 of the 21 samples.*last_batch="pad"'),
        ("stream", 'may be short.*last_batch="pad"'),
        ("loose pad", r'pad\["words"\] is None.*fixed length'),
        ("varying", r'field "words" has the shape \(4, 2\).*needs \(4, 1\)'),
        ("skips", 'max_errors.*last_batch="pad"'),
        ("shard", "several processes hold the same rows"),
        ("no seed", "pass the same `seed`"),
    ],
)
def test_what_could_differ_between_processes_is_refused_in_both(seen, case, message):
    assert all(re.search(message, each["refusals"][case]) for each in seen)


def test_whole_steps_need_no_padding(seen):
    assert [each["refusals"]["whole"] for each in seen] == [None, None]


def test_the_decorator_numbers_its_pipelines_across_processes(seen):
    assert whole(*(each["iterator"] for each in seen)).tolist() == [[n, 4] for n in range(4)]


def test_one_pipeline_in_each_process_fills_all_devices(seen):
    assert whole(*(each["one pipeline"] for each in seen)).tolist() == [0, 10, 1, 11]
