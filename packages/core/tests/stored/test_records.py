import json
import os
import runpy
import shutil
from pathlib import Path

import pytest

from dali_adapters.core import tar_shards

HERE = Path(__file__).parent
MAKER = runpy.run_path(HERE / "make_records.py")


@pytest.mark.parametrize("stored", json.loads((HERE / "blocks-states-2.json").read_text()))
def test_a_state_of_blocks_continues_with_the_same_samples(stored):
    assert MAKER["indices_after"](stored["state"]) == stored["then"]


@pytest.fixture
def shard(tmp_path):
    os.utime(path := shutil.copy(HERE / "shard.tar.gz", tmp_path), (MAKER["TIME"],) * 2)
    return path


@pytest.mark.filterwarnings("error")
def test_an_index_file_spares_reading_its_shard(shard, tmp_path):
    source = tar_shards(shard, cache=tmp_path / "cache", index=HERE / "shard-1.index")
    assert (len(source), source.path_of(1)) == (2, f"{shard}#b")
    assert not (tmp_path / "cache/unpacked").exists()
    assert list(source) == [
        {"key": "a", "txt": "one", "cls": 1},
        {"key": "b", "txt": "one", "cls": 2},
    ]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data[:8] + b"\x09" + data[9:], "version 9.* upgrade"),
        (lambda data: data[:-1], "cut short"),
        (lambda data: data.replace(b'"count":2', b'"count":1'), "damaged"),
    ],
)
def test_an_index_file_that_is_newer_or_damaged_is_refused(shard, tmp_path, change, message):
    (tmp_path / "other").write_bytes(change((HERE / "shard-1.index").read_bytes()))
    with pytest.raises(ValueError, match=f"other cannot be used: .*{message}"):
        tar_shards(shard, cache=tmp_path / "cache", index=tmp_path / "other")
