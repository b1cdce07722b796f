import errno
import gc
import logging
import pickle
import sqlite3
import traceback
import weakref
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dali_adapters.core import Loader, SampleError


def failing(*bad, error=ValueError):
    def read(item):
        if item in bad:
            raise error("unreadable")
        return item

    return read


@pytest.mark.parametrize("processes", [False, True])
def test_an_error_keeps_its_traceback_names_the_sample_and_comes_in_its_turn(processes):
    def read_one(name):
        return {"0.jpg": 0, "1.jpg": 1, "2.jpg": 2, "3.jpg": 3, "4.jpg": 4}[name]

    names = [f"{number}.jpg" for number in range(8)]
    batches = iter(Loader(names, read=read_one, batch_size=2, processes=processes, workers=1))
    assert [next(batches).tolist() for _ in range(2)] == [[0, 1], [2, 3]]
    with pytest.raises(KeyError, match=r"sample 5 \(5.jpg\) failed with KeyError") as caught:
        next(batches)
    error = caught.value
    assert isinstance(error, SampleError)
    assert (error.index, error.path) == (5, "5.jpg")
    assert "max_errors" in str(error)
    assert "in read_one" in "".join(traceback.format_exception(error))
    assert str(pickle.loads(pickle.dumps(error))) == str(error)


@pytest.mark.parametrize("error", [StopIteration, IndexError, OSError, SyntaxError])
def test_no_kind_of_error_ends_an_epoch_in_silence(error):
    with pytest.raises(SampleError, match=f"sample 3 failed with {error.__name__}"):
        list(Loader(range(8), read=failing(3, error=error), batch_size=2))


@pytest.mark.parametrize("stage", ["collate", "after"])
def test_stop_iteration_in_a_batch_function_is_an_error(stage):
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(Loader(range(8), batch_size=2, **{stage: lambda _: next(iter([]))}))


def test_skipped_samples_are_listed_and_logged_for_each_epoch(caplog):
    loader = Loader(range(8), read=failing(1, 4, 5), batch_size=2, max_errors=3)
    for _ in range(3):
        caplog.clear()
        with caplog.at_level(logging.WARNING, "dali_adapters"):
            assert [batch.tolist() for batch in loader] == [[0], [2, 3], [6, 7]]
        assert [(bad.index, str(bad.error)) for bad in loader.skipped] == [
            (index, "unreadable") for index in (1, 4, 5)
        ]
        assert [message.split()[2] for message in caplog.messages] == ["1", "4", "5"]


def test_one_bad_sample_too_many_is_an_error():
    loader = Loader(range(8), read=failing(1, 4, 5), batch_size=2, max_errors=2)
    with pytest.raises(SampleError, match=r"(?s)sample 5 .*max_errors=2"):
        list(loader)
    assert [bad.index for bad in loader.skipped] == [1, 4]


@pytest.mark.parametrize("shard", [(0, 1), (1, 2)])
@pytest.mark.parametrize("length", [8, 10**9])
def test_an_error_that_hits_every_sample_is_not_hidden(length, shard, caplog):
    caplog.set_level(logging.ERROR, "dali_adapters")
    loader = Loader(
        range(length), read=lambda i: i.typo, batch_size=4, max_errors=10**9, shard=shard
    )
    with pytest.raises(AttributeError, match="typo"):
        list(loader)


@pytest.mark.filterwarnings("ignore:there are too few")
@given(
    length=st.integers(2, 30),
    batch_size=st.integers(1, 5),
    world=st.integers(2, 4),
    policy=st.sampled_from(["partial", "pad"]),
    data=st.data(),
)
def test_ranks_stay_in_step_whatever_is_skipped(length, batch_size, world, policy, data):
    bad = data.draw(st.sets(st.integers(0, length - 1), max_size=length - 1))
    options = {"batch_size": batch_size, "last_batch": policy, "max_errors": length}
    arrived, skipped = [], []
    for rank in range(world):
        loader = Loader(
            range(length), read=failing(*bad), shard=(rank, world), with_info=True, **options
        )
        batches = list(loader)
        assert len(batches) == len(loader)
        for batch, info in batches:
            assert batch[info.mask].tolist() == info.indices[info.mask].tolist()
            assert len(batch) == (batch_size if policy == "pad" else max(1, info.mask.sum()))
            arrived += batch[info.mask].tolist()
        skipped += [sample.index for sample in loader.skipped]
    assert sorted(arrived) == sorted(set(range(length)) - bad)
    assert sorted(skipped) == sorted(bad)


def test_a_rank_of_a_stream_finds_filler_for_a_bad_first_batch():
    options = {"batch_size": 2, "shard": (0, 2), "max_errors": 2, "with_info": True}
    loader = Loader(lambda: iter(range(8)), read=failing(0, 1), **options)
    assert [info.indices.tolist() for _, info in loader] == [[-1], [4, 5]]


def test_under_pad_a_skipped_row_is_masked_in_place():
    options = {"batch_size": 4, "last_batch": "pad", "max_errors": 1, "with_info": True}
    [(batch, info)] = Loader(range(3), read=failing(1), **options)
    assert info.indices.tolist() == [0, -1, 2, -1]
    assert batch[info.mask].tolist() == [0, 2]


def test_a_missing_file_keeps_its_errno_and_is_named_from_a_pair(tmp_path):
    loader = Loader([(tmp_path / "a.jpg", 0)], read=lambda pair: pair[0].read_bytes(), batch_size=1)
    with pytest.raises(FileNotFoundError) as caught:
        list(loader)
    assert (caught.value.errno, caught.value.path) == (errno.ENOENT, str(tmp_path / "a.jpg"))


def test_a_skipped_sample_keeps_its_traceback_but_not_its_neighbours():
    alive = weakref.WeakValueDictionary()

    def read_one(index):
        return alive.setdefault(index, np.full(1, 1 // index))

    with Loader(range(4), read=read_one, batch_size=4, max_errors=1, workers=1) as loader:
        list(loader)
    gc.collect()
    assert "in read_one" in "".join(traceback.format_exception(loader.skipped[0].error))
    assert not alive


def test_a_resumed_epoch_may_end_in_bad_samples_alone():
    loader = Loader(range(4), read=failing(2, 3), batch_size=1, max_errors=2)
    loader.load_state_dict({**loader.state_dict(), "position": 2})
    assert (list(loader), len(loader.skipped)) == ([], 2)


def test_control_codes_in_a_path_are_escaped_in_errors_and_in_the_log(caplog):
    def read(path):
        if path != "good.jpg":
            raise ValueError(f"cannot read {path}\nit starts with \x07")

    paths = [Path("a\x1b[2J\nb.jpg"), "good.jpg"]
    said = (
        r"sample 0 (a\x1b[2J\nb.jpg) failed with ValueError: cannot read a\x1b[2J\nb.jpg"
        "\nit starts with \\x07"
    )
    with pytest.raises(SampleError) as caught:
        list(Loader(paths, read=read, batch_size=2))
    assert (str(caught.value).startswith(said), caught.value.path) == (True, str(paths[0]))
    list(Loader(paths, read=read, batch_size=2, max_errors=1))
    assert caplog.messages == [f"skipped: {said}"]


def test_a_first_batch_that_fails_whole_is_blamed_on_the_code():
    with closing(sqlite3.connect(":memory:")) as database:

        def read(index):
            return database.execute("select ?", [index]).fetchone()[0]

        with pytest.raises(SampleError, match=r"(?s)fault in the code.*workers=0"):
            list(Loader(range(4), read=read, batch_size=4))
        assert len(list(Loader(range(4), read=read, batch_size=4, workers=0))) == 1
    with pytest.raises(SampleError, match="Mend or remove the sample"):
        list(Loader(range(4), read=failing(0), batch_size=4))


@pytest.mark.filterwarnings("ignore:there are too few")
@pytest.mark.parametrize("policy", ["partial", "pad"])
@pytest.mark.parametrize("bad", [range(6), range(40), [*range(50), *range(52, 100)]], ids=len)
@pytest.mark.parametrize("batch_size", [1, 2, 7])
def test_ranks_of_a_stream_stay_in_step_however_many_of_its_first_samples_are_bad(
    policy, bad, batch_size
):
    options = {"batch_size": batch_size, "last_batch": policy, "max_errors": 50, "with_info": True}
    arrived, states = [], []
    for rank in range(2):
        loader = Loader(lambda: iter(range(100)), read=failing(*bad), shard=(rank, 2), **options)
        states.append([])
        for batch, info in loader:
            arrived += batch[info.mask].tolist()
            states[-1].append(loader.state_dict())
    assert sorted(arrived) == sorted(set(range(100)) - set(bad))
    assert states[0] == states[1]


@pytest.mark.filterwarnings("ignore:there are too few")
def test_a_rank_finds_filler_beyond_a_long_run_of_bad_samples():
    options = {"batch_size": 100, "shard": (0, 2), "max_errors": 1000}
    assert len(list(Loader(range(2000), read=failing(*range(1200)), **options))) == 10
    resumed = Loader(lambda: iter(range(404)), read=failing(*range(400, 404)), **options)
    resumed.load_state_dict({**resumed.state_dict(), "position": 400})
    assert len(list(resumed)) == 1
