"""Whatever happens to a cache's folder, its samples stay right."""

import multiprocessing
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import cloudpickle
import numpy as np
import pytest

from dali_adapters.core import Loader, cached

cloudpickle.register_pickle_by_value(sys.modules[__name__])

COUNT = 12
RECORDS, INDEX = "dali-adapters-cache-1.records", "dali-adapters-cache-1.index"

PROGRAM = """
import sys
import numpy as np
from dali_adapters.core import cached
from test_cache_faults import Noise, check, kept
folder = sys.argv[1]
"""


class Noise:
    """Images of two sizes, as large records are checked once and small ones each time."""

    def __init__(self, seed=0):
        self.seed, self.reads = seed, 0

    def __len__(self):
        return COUNT

    def __getitem__(self, index):
        self.reads += 1
        shape = (160, 160, 3) if index % 2 else (9, 9, 3)
        pixels = np.random.default_rng([self.seed, index]).integers(0, 256, shape, np.uint8)
        return {"image": pixels, "label": index}


def kept(folder, seed=0, **options):
    return cached(Noise(seed), folder, key=str(seed), **options)


def check(source, indices=range(COUNT)):
    """Read the samples, see that they are right, and say how many were not in the cache."""
    before, truth = source.source.reads, Noise(source.source.seed)
    for index in indices:
        sample = source[index]
        assert sample["label"] == index
        assert np.array_equal(sample["image"], truth[index]["image"])
    return source.source.reads - before


def start(code, folder):
    command = [sys.executable, "-c", PROGRAM + code, str(folder)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, cwd=Path(__file__).parent, text=True, **pipes)


def size_of(folder):
    return sum(path.stat().st_size for path in folder.iterdir())


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def full(folder):
    assert check(kept(folder)) == COUNT
    return folder


def flip(path, *positions):
    data = bytearray(path.read_bytes())
    for position in positions:
        data[position] ^= 0x41
    path.write_bytes(data)


def foreign_database(folder):
    (folder / INDEX).unlink()
    with closing(sqlite3.connect(folder / INDEX)) as database:
        database.execute("CREATE TABLE records (name TEXT)")


def records_of_other_data(folder):
    check(kept(folder / "other", seed=1))
    shutil.move(folder / "other" / RECORDS, folder / RECORDS)


DAMAGE = {
    "a pixel of a small image": lambda folder: flip(folder / RECORDS, 200),
    "a pixel of a large image": lambda folder: flip(folder / RECORDS, 40_000),
    "records cut": lambda folder: os.truncate(folder / RECORDS, 100_000),
    "records emptied": lambda folder: os.truncate(folder / RECORDS, 0),
    "records deleted": lambda folder: (folder / RECORDS).unlink(),
    "records of other data": records_of_other_data,
    "index cut": lambda folder: os.truncate(folder / INDEX, 1500),
    "index emptied": lambda folder: os.truncate(folder / INDEX, 0),
    "index deleted": lambda folder: (folder / INDEX).unlink(),
    "index overwritten": lambda folder: (folder / INDEX).write_bytes(b"not a database" * 300),
    "another database": foreign_database,
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_is_noticed_and_filled_again(damage, full):
    (full / "notes.txt").write_text("mine")
    DAMAGE[damage](full)
    assert check(kept(full)) > 0
    assert check(kept(full)) == 0
    assert (full / "notes.txt").read_text() == "mine"


def test_damage_anywhere_in_the_index_is_mended(full, tmp_path):
    index = (full / INDEX).read_bytes()
    for position in [at for at, byte in enumerate(index) if byte or at < 110][::17]:
        copy = shutil.copytree(full, tmp_path / "copy")
        flip(copy / INDEX, position)
        check(kept(copy))
        check(kept(copy))
        assert check(kept(copy)) == 0, position
        shutil.rmtree(copy)


def test_a_lost_index_takes_its_records_with_it(full):
    size = size_of(full)
    (full / INDEX).unlink()
    check(kept(full))
    assert size_of(full) == size


@pytest.mark.parametrize("damage", ["records cut", "records deleted", "index overwritten"])
def test_so_is_damage_while_it_is_in_use(damage, full):
    source = kept(full)
    assert check(source) == 0
    DAMAGE[damage](full)
    check(kept(full, seed=1))  # Other bytes now lie where its records were.
    assert check(source) > 0
    assert check(source) == 0


def test_samples_outlive_the_clearing_of_their_folder(full):
    source = kept(full)
    sample = source[1]
    shutil.rmtree(full)
    assert check(source) == COUNT
    assert check(source) == 0
    assert np.array_equal(sample["image"], Noise()[1]["image"])


def test_held_samples_of_a_growing_cache_hold_few_descriptors(folder):
    source = cached([np.zeros((2, 2, 3), np.uint8)] * 100, folder, image="", key="1")
    before = len(os.listdir("/proc/self/fd"))  # noqa: PTH208
    held = [source[index] for index in range(100) for _ in range(2)]
    assert len(os.listdir("/proc/self/fd")) - before < 20  # noqa: PTH208
    assert {np.asarray(image).shape for image in held} == {(2, 2, 3)}


@pytest.mark.parametrize(("file", "size"), [(RECORDS, 200_000), (INDEX, 0)])
def test_a_kill_in_mid_write_leaves_nothing_that_is_misread(file, size, folder):
    # With its default action, the signal ends the process inside the write that passes the limit.
    if file == INDEX:
        check(kept(folder), [0])
        size = (folder / INDEX).stat().st_size - 500
    code = f"""
import resource, signal
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, ({size}, {size}))
check(kept(folder), range(0, 12, {2 if file == INDEX else 1}))
"""
    with start(code, folder) as child:
        assert child.wait() == -signal.SIGXFSZ, child.stderr.read()
    assert (folder / f"{INDEX}-journal").exists() or (folder / RECORDS).stat().st_size == size
    assert 0 < check(kept(folder)) < COUNT
    assert check(kept(folder)) == 0


def test_writers_at_once_keep_each_sample_once(folder, tmp_path):
    code = "print(flush=True); input(); check(kept(folder))"
    children = [start(code, folder) for _ in range(2)]
    for child in children:
        child.stdout.readline()
    with ThreadPoolExecutor(4) as pool:
        results = [pool.submit(child.communicate, "\n") for child in children]
        list(pool.map(check, [kept(folder), kept(folder)]))
    assert [result.result()[1] for result in results] == ["", ""]
    assert check(kept(folder)) == 0
    check(kept(tmp_path / "alone"))
    assert size_of(folder) == size_of(tmp_path / "alone")


def test_worker_processes_fill_it_for_their_parent(folder):
    with Loader(kept(folder), batch_size=3, workers=2, processes=True) as loader:
        for _ in range(2):
            images = [image for batch in loader for image in batch["image"]]
            assert all(np.array_equal(images[i], Noise()[i]["image"]) for i in range(COUNT))
    assert check(kept(folder)) == 0


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_shares_it(folder):
    source = kept(folder)
    check(source, range(6))
    child = multiprocessing.get_context("fork").Process(target=check, args=[source])
    child.start()
    child.join()
    assert (child.exitcode, check(source)) == (0, 0)


def test_at_its_limit_it_stops_adding_and_evicts_nothing(folder, caplog):
    source = kept(folder, limit=200_000)
    assert [check(source) for _ in range(3)] == [COUNT, 7, 7]
    assert check(kept(folder, limit=200_000), range(5)) == 0
    assert 150_000 < size_of(folder) <= 200_000
    assert caplog.text.count("reached its limit") == 1
    assert [check(kept(folder)) for _ in range(2)] == [7, 0]


def test_by_default_it_takes_half_of_the_free_space(folder, monkeypatch):
    usage = shutil.disk_usage(folder.parent)
    monkeypatch.setattr(
        shutil, "disk_usage", lambda _: usage._replace(free=400_000 - size_of(folder))
    )
    for _ in range(2):
        check(kept(folder))
        assert 150_000 < size_of(folder) <= 200_000


def test_a_disk_that_takes_no_more_costs_only_time(folder):
    code = """
import resource
resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))
source = kept(folder)
print(check(source), check(source))
"""
    with start(code, folder) as child:
        output, errors = child.communicate()
    assert output == "12 7\n"
    assert errors.count("keeps no more samples, as it cannot be written") == 1
    assert size_of(folder) < 170_000
    assert [check(kept(folder)) for _ in range(2)] == [7, 0]


def test_a_read_only_folder_gives_what_it_has():
    code = """
import os
check(kept(folder), range(8))
for name in os.listdir(folder):
    os.chmod(f"{folder}/{name}", 0o444)
os.chmod(folder, 0o555)
if os.getuid() == 0:
    os.setuid(65534)  # Permissions do not bind root.
source, unmade = kept(folder), kept(folder + "/unmade")
print(check(source), check(source), check(unmade), check(unmade))
"""
    with tempfile.TemporaryDirectory() as folder, start(code, folder) as child:
        output, errors = child.communicate()
    assert output == "4 4 12 12\n", errors
    assert errors.count("cannot be written") == 2
