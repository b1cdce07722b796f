import json
import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
import s3fs

from dali_adapters.core import Loader, ShardError, file_list, tar_shards
from dali_adapters.core._cli.main import main


@pytest.fixture
def upload(s3):
    store = s3fs.S3FileSystem(skip_instance_cache=True, **s3)

    def upload(bucket, paths):
        store.mkdir(bucket)
        for path in paths:
            store.put_file(str(path), f"{bucket}/{path.name}")
        return store

    return upload


def test_a_killed_run_on_two_ranks_resumes_on_three_and_sees_each_sample_once(
    s3, upload, write_shards
):
    upload("train", write_shards(203, 50))
    program = Path(__file__).with_name("train_from_s3.py")
    variables = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}

    def run(world):
        """The first line of each rank, after which all are killed."""
        with ExitStack() as stack:
            ranks = []
            for rank in range(world):
                command = [sys.executable, program, str(rank), str(world), json.dumps(s3)]
                ranks.append(stack.enter_context(subprocess.Popen(command, env=variables, **pipes)))
                stack.callback(ranks[-1].kill)
            return [process.stdout.readline() for process in ranks]

    assert run(2) == ["stalled\n"] * 2
    # Five steps of 2 x 4 were saved, which leaves 163 samples for steps of 3 x 5.
    assert list(map(json.loads, run(3))) == [{"steps": 11, "visits": [1] * 203}] * 3


@pytest.mark.filterwarnings("error::UserWarning")
def test_an_index_in_the_bucket_serves_braces_and_globs_until_a_shard_changes(
    s3, upload, write_shards
):
    store = upload("data", write_shards(30, 10))
    options = ["--storage-options", json.dumps(s3), "-o", "s3://data/all.index"]
    assert main(["index", "s3://data/s-*.tar", *options]) == 0

    shared = {"storage_options": s3, "cache": "elsewhere", "index": "s3://data/all.index"}
    source = tar_shards("s3://data/s-{00..02}.tar", {"n": "cls"}, **shared)
    assert [n for batch in Loader(source, batch_size=8) for n in batch["n"]] == list(range(30))

    store.copy("data/s-00.tar", "data/s-02.tar")
    with pytest.raises(ShardError, match=r"s3://data/s-02\.tar has .*changed"):
        source[29]
    with pytest.warns(UserWarning, match="lacks 1 of the shards"):
        assert tar_shards("s3://data/s-*.tar", **shared)[29]["cls"] == 9
    with pytest.raises(FileNotFoundError, match=r"s3://data/s-03\.tar"):
        tar_shards("s3://data/s-{00..03}.tar", **shared)


def test_a_list_reads_objects(s3, upload, folder):
    (folder / "a b.jpg").write_bytes(b"content")
    (folder / "list.csv").write_text("path,label\na b.jpg,cat\ns3://files/a b.jpg,dog\n")
    upload("files", [folder / "a b.jpg"])
    source = file_list("list.csv", "s3://files", storage_options=s3)
    assert list(source) == [
        {"image": b"content", "label": n, "path": "s3://files/a b.jpg"} for n in (0, 1)
    ]
