import pickle
import runpy
from pathlib import Path

import pytest

from dali_adapters.core import BatchInfo, LastBatchPolicy, Padded, file_list, image_folder

HERE = Path(__file__).parent


@pytest.fixture(params=["pickles-0.1.0.pkl"])
def stored(request, tmp_path, monkeypatch):
    runpy.run_path(HERE / "make_pickles.py")["write_files"](tmp_path)
    monkeypatch.chdir(tmp_path)
    return pickle.loads((HERE / request.param).read_bytes())


def plain(batches):
    return [
        (batch["x"].tolist(), batch["rows"].lengths.tolist(), info.indices.tolist(), info.epoch)
        for batch, info in batches
    ]


def test_sources_give_their_samples(stored):
    folder, listed = stored["image_folder"], stored["file_list"]
    assert [(s["image"], s["label"]) for s in folder] == [(b"a", 0), (b"bb", 0), (b"ccc", 1)]
    assert folder.classes == ["cat", "dog"]
    assert [(s["image"], s["label"]) for s in listed] == [(b"a", 3), (b"ccc", 5)]
    assert stored["columns"][2] == {"x": 2, "rows": [1, 1, 1]}


def test_a_loader_continues_with_the_batches_that_it_would_have_given(stored):
    assert [len(info.indices) for _, info in stored["batches"]] == [4, 2]
    assert plain(stored["loader"]) == plain(stored["batches"])
    assert [batch.tolist() for batch in stored["sampled"]] == [[5, 1], [3]]


def test_batches_policies_and_functions_are_todays(stored):
    batch, info = stored["batches"][0]
    assert (type(batch["rows"]), type(info)) == (Padded, BatchInfo)
    assert stored["policy"] is LastBatchPolicy.PARTIAL
    assert [each.func for each in stored["functions"]] == [image_folder, file_list]


def test_a_process_that_has_imported_nothing_loads_them(run_script):
    program = f"import pickle; pickle.load(open({str(HERE / 'pickles-0.1.0.pkl')!r}, 'rb'))"
    assert run_script(program).stderr == ""


def test_loaders_of_combinations_blocks_and_buckets_go_on_from_mid_epoch():
    epoch_of = runpy.run_path(HERE / "make_combined_pickles.py")["epoch_of"]
    for pickled, following in pickle.loads((HERE / "pickles-0.2.0.pkl").read_bytes()):
        loader = pickle.loads(pickled)
        assert loader.state_dict()["position"] > 0
        assert epoch_of(loader) + epoch_of(loader) == following


@pytest.mark.filterwarnings("ignore:__array__ implementation")  # In pycocotools.
@pytest.mark.parametrize(
    "name", ["tar_shards", "tfrecords", "recordio", "coco", "cached", "cached samples"]
)
def test_a_source_of_files_gives_its_samples_with_no_cache_left(name, tmp_path, monkeypatch):
    maker = runpy.run_path(HERE / "make_source_pickles.py")
    files, pickles = pickle.loads((HERE / "sources-0.2.0.pkl").read_bytes())
    monkeypatch.chdir(tmp_path)
    maker["write_files"](files)
    pickled, samples = pickles[name]
    assert maker["plain"](pickle.loads(pickled)) == samples
