import base64
import os
import pickle
import tarfile
import traceback
from urllib.parse import quote

import aiohttp
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dali_adapters.core import (
    Blocks,
    Loader,
    SampleError,
    ShardError,
    concat,
    file_list,
    parquet,
    tar_shards,
)
from dali_adapters.core._cli.main import main
from dali_adapters.core._loader.pace import Pace


def numbers(source, state=None, batch_size=4, **options):
    def read(sample):
        assert sample["bin"] == sample["cls"].to_bytes(2, "little") * (len(sample["bin"]) // 2)
        return sample["cls"]

    with Loader(source, batch_size=batch_size, read=read, **options) as loader:
        loader.load_state_dict({**loader.state_dict(), **(state or {})})
        return [number for batch in loader for number in batch.tolist()]


@pytest.fixture
def remote(server, write_shards):
    """Gives an indexed source, with the server's counts at zero, and the size of its shards."""

    def make(count=40, each=20, **options):
        shards = write_shards(count, each)
        source = tar_shards([f"{server.url}/{shard.name}" for shard in shards], **options)
        server.sent.clear()
        return source, sum(shard.stat().st_size for shard in shards)

    return make


@pytest.mark.parametrize(("world", "requests"), [(1, 66), (4, 80), (3, 500)])
def test_ranks_together_fetch_each_byte_once(server, remote, world, requests):
    """Each of 63 blocks takes a request, and another where it crosses a shard or a rank's lanes."""
    source, size = remote(500, 125)
    shuffle = Blocks(8, 32)
    found = [numbers(source, shuffle=shuffle, shard=(rank, world)) for rank in range(world)]
    assert sorted(number for part in found for number in part) == list(range(500))
    assert server.bytes_sent() <= 1.1 * size
    assert len(server.sent) <= requests + 20 // 4 * (world > 1)


@pytest.mark.parametrize("racing", [False, True])
def test_the_next_epochs_blocks_are_fetched_early_and_once(remote, monkeypatch, racing):
    source, _ = remote(400, 400)
    asked, fetch_ahead = [], source.fetch_ahead
    monkeypatch.setattr(source, "fetch_ahead", lambda rows: asked.extend(rows) or fetch_ahead(rows))
    monkeypatch.setattr(Pace, "is_racing", lambda _: racing)
    options = {"batch_size": 4, "shuffle": Blocks(20, 8), "workers": 2}
    with Loader(source, **options) as loader:
        epochs = [[number for batch in loader for number in batch["cls"]] for _ in range(4)]
    assert len(asked) == 4 * 400 + 8 * 20  # And the first block of each lane.
    assert epochs == [numbers(source, {"epoch": epoch}, **options) for epoch in range(4)]


def test_a_resume_fetches_only_the_blocks_that_it_needs(server, remote):
    source, _ = remote(400, 400)
    order = numbers(source, shuffle=Blocks(8, 8))
    with tarfile.open("s-00.tar") as archive:
        starts = np.array([member.offset for member in archive][::2])
    server.sent.clear()
    assert numbers(source, {"position": 300}, shuffle=Blocks(8, 8)) == order[300:]
    spans = [starts.searchsorted([start, start + size]) for _, start, size in server.sent]
    assert {number // 8 for span in spans for number in range(*span)} == {
        number // 8 for number in order[300:]
    }


@pytest.mark.parametrize(("shuffle", "requests"), [(False, 10), (Blocks(10, 2), 4), (True, 40)])
@pytest.mark.parametrize("processes", [False, True])
def test_threads_and_processes_fetch_alike(server, remote, shuffle, requests, processes):
    source, _ = remote()
    assert sorted(numbers(source, shuffle=shuffle, processes=processes, workers=1)) == list(
        range(40)
    )
    assert len(server.sent) == requests


def test_blocks_of_a_concatenation_are_fetched_whole(server, remote):
    source, _ = remote()
    assert sorted(numbers(concat(source[20:], source[:20]), shuffle=Blocks(10, 2))) == list(
        range(40)
    )
    assert len(server.sent) == 4


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_source_works_after_a_fork(remote):
    source, _ = remote()
    first = source[0]
    if not (child := os.fork()):
        try:
            os._exit(int(source[0] != first))
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("fault", [500, 503, 429, "cut", "short", "silent"])
def test_a_passing_fault_is_retried_while_indexing_and_while_reading(server, write_shards, fault):
    write_shards(8, 8)
    options = {"client_kwargs": {"timeout": aiohttp.ClientTimeout(sock_read=0.3)}}
    server.faults = [fault] * 2 + [None, fault] if fault not in ("cut", "short") else [None, fault]
    source = tar_shards(f"{server.url}/s-00.tar", storage_options=options)
    server.faults += [fault] * 2
    assert numbers(source) == list(range(8))
    assert not server.faults


def test_a_garbled_reply_is_fetched_again(server, remote):
    source, _ = remote()
    server.faults = ["garbled"]
    assert numbers(source) == list(range(40))


@pytest.mark.parametrize(
    ("status", "message"), [(503, "in 3 tries .*503"), (403, "403"), (404, "has gone")]
)
def test_a_lasting_fault_names_the_shard_and_is_never_skipped(server, remote, status, message):
    source, _ = remote(retries=2)
    server.lasting_fault = status
    with pytest.raises(ShardError, match=rf"s-0\d\.tar .*{message}"):
        numbers(source, shuffle=Blocks(4, 2), max_errors=100)


@pytest.mark.parametrize("size", [None, 3000])
def test_a_shard_that_is_replaced_or_cut_is_an_error(folder, remote, size):
    source, _ = remote()
    path = folder / "s-01.tar"
    path.write_bytes(path.read_bytes()[::-1][:size])
    with pytest.raises(ShardError, match=r"s-01\.tar has .* changed"):
        numbers(source, max_errors=100)


def test_a_server_that_ignores_ranges_sends_each_shard_once(server, remote, caplog):
    server.lasting_fault = "no ranges"
    source, size = remote()
    assert sorted(numbers(source, shuffle=True)) == list(range(40))
    assert (server.bytes_sent(), "ignores ranges" in caplog.text) == (size, True)


def test_compressed_shards_are_fetched_once_for_the_index_and_all_epochs(server, write_shards):
    shards = write_shards(40, 20, "tar.gz")
    source = tar_shards(f"{server.url}/s-{{00..01}}.tar.gz")
    assert sorted(numbers(source, shuffle=True)) == numbers(source) == list(range(40))
    assert server.bytes_sent() == sum(shard.stat().st_size for shard in shards)


@pytest.mark.parametrize("fault", [None, "no ranges"])
def test_of_parquet_only_the_chosen_columns_are_fetched_and_once(server, folder, fault):
    table = pa.table({"n": range(60), "heavy": [os.urandom(2000) for _ in range(60)]})
    pq.write_table(table, "a.parquet", row_group_size=20)
    server.lasting_fault = fault
    source = parquet(f"{server.url}/a.parquet", ["n"])
    for _ in range(2):
        batches = Loader(source, batch_size=7, shuffle=True)
        assert sorted(n for batch in batches for n in batch["n"].tolist()) == list(range(60))
    assert fault or server.bytes_sent() < (folder / "a.parquet").stat().st_size / 10


@pytest.mark.parametrize("fault", [403, 404, 503, "cut"])
def test_credentials_reach_the_server_and_no_message_or_file(server, write_shards, folder, fault):
    write_shards(4, 4)
    words = ["someone", "hunter2", "s1gnature"]
    url = "{}/s-00.tar?sig={}".format(server.url.replace("//", "//{}:{}@".format(*words)), words[2])
    source = tar_shards(url, retries=0)
    path, headers = server.seen[-1]
    assert words[2] in path
    assert base64.b64decode(headers["Authorization"].split()[1]) == b"someone:hunter2"

    texts = [repr(source), source.path_of(0), *source.shards]
    texts += [str(each) + str(each.is_file() and each.read_bytes()) for each in folder.rglob("*")]
    server.lasting_fault = fault
    for attempt in (lambda: numbers(source), lambda: tar_shards(url, cache="new", retries=0)):
        with pytest.raises(OSError, match=r"s-00\.tar") as caught:
            attempt()
        texts += traceback.format_exception(caught.value)
    assert [word for word in words if word in "".join(texts)] == []


def test_the_command_line_checks_shards_by_url(server, write_shards, capsys):
    write_shards(8, 4)
    assert main(["check", f"{server.url}/s-{{00..01}}.tar", "--image", "bin", "--json"]) == 1
    assert f'"path": "{server.url}/s-01.tar#00007"' in capsys.readouterr().out


NAMES = ["cat/1.jpg", "dog/my dog #2 100%.jpg", "#3 é.png", "4.npy"]


@pytest.fixture
def files(folder):
    for name in NAMES:
        (path := folder / "files" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(name)
    return [(name.encode(), label) for label, name in enumerate(NAMES)]


def listed(folder, text, *root, **options):
    (folder / "list.txt").write_text(text)
    source = pickle.loads(pickle.dumps(file_list("list.txt", *root, **options)))
    return [(sample["image"], sample["label"]) for sample in source]


@pytest.mark.parametrize(("header", "row"), [("", "{} {}"), ("# A note.\npath,label\n", "{},{}")])
def test_a_list_takes_a_url_as_root_and_in_its_rows(server, folder, files, header, row):
    def text(paths):
        return header + "\n".join(row.format(path, label) for label, path in enumerate(paths))

    urls = [f"{server.url}/files/{quote(name)}" for name in NAMES]
    assert listed(folder, text(NAMES), f"{server.url}/files/?token=1") == files
    assert {path.rpartition("?")[2] for path, _ in server.seen} == {"token=1"}
    assert listed(folder, text(urls)) == files
    assert listed(folder, text(f"{url}?sig=a" for url in urls)) == files
    assert listed(folder, text([f"files/{NAMES[0]}", *urls[1:]])) == files
    (folder / "files/list.csv").write_text(text(NAMES))
    assert file_list(f"{server.url}/files/list.csv")[1]["image"] == files[1][0]


@pytest.mark.parametrize(("rest", "label"), [("", None), (" 3", 3), (";3", 3)])
def test_a_comma_in_a_url_separates_nothing(folder, rest, label):
    url = "http://127.0.0.1:1/w_1,h_2/a.jpg"
    (folder / "list.txt").write_text(f"{url}{rest}\n" * 2)
    source = file_list("list.txt")
    assert (source.path_of(1), source.label_of(1)) == (url, label)


def test_a_column_of_urls_beside_one_of_files_is_read_only_on_request(server, folder, files):
    text = f"path,url,label\ncat/1.jpg,{server.url}/files/4.npy,0\n"
    assert (listed(folder, text, "files"), server.seen) == (files[:1], [])
    with pytest.raises(FileNotFoundError, match="pass root="):
        listed(folder, text)
    assert listed(folder, text, path_column="url") == [(b"4.npy", 0)]


def test_a_missing_url_in_a_list_is_one_bad_sample_and_a_wrong_root_is_an_error(
    server, folder, files
):
    (folder / "list.txt").write_text("cat/1.jpg 0\ncat/2.jpg 0\n")
    source = file_list("list.txt", f"{server.url}/files?sig=1")
    server.faults = [503, "cut"]
    assert source[0] == {"image": files[0][0], "label": 0, "path": f"{server.url}/files/cat/1.jpg"}
    with pytest.raises(SampleError, match=r"sample 1 \(http\S*/cat/2\.jpg\) .*FileNotFoundError"):
        list(Loader(source, batch_size=2))
    with pytest.raises(FileNotFoundError, match=r"/other/cat/1\.jpg; pass root="):
        file_list("list.txt", f"{server.url}/other")
