"""What the loader does with what a source declares, and with what it does not."""

import dataclasses
import io
import sys
import tarfile
import threading
import time
import warnings

import cloudpickle
import numpy as np
import pytest

from dali_adapters.core import Loader, SampleError, columns, image_folder
from dali_adapters.core._source.files import labelled

# Worker processes cannot import a test module.
cloudpickle.register_pickle_by_value(sys.modules[__name__])


def flat(loader):
    return [value for batch in loader for value in batch.tolist()]


class Numbers:
    def __init__(self, count=8):
        self.count = count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return index


class Members(Numbers):
    def __init__(self, path, count):
        self.path, self.count, self.tar = path, count, None

    def __getitem__(self, index):
        self.tar = self.tar or tarfile.open(self.path)  # noqa: SIM115
        member = self.tar.extractfile(str(index))
        time.sleep(0.0002)
        return int(member.read())


@pytest.mark.filterwarnings("ignore:the loop is waiting")
def test_a_data_set_that_reads_one_open_file_gives_each_sample_its_own_bytes(tmp_path):
    with tarfile.open(tmp_path / "data.tar", "w") as tar:
        for index in range(1000):
            member = tarfile.TarInfo(str(index))
            member.size = 9
            tar.addfile(member, io.BytesIO(b"%9d" % index))
    source = Members(tmp_path / "data.tar", 1000)
    assert flat(Loader(source, batch_size=32, workers=8)) == list(range(1000))
    source.tar.close()


class Exclusive(Numbers):
    """Fails if two threads are inside at once."""

    def __init__(self, count=64):
        self.count, self.inside, self.threads = count, threading.Lock(), set()

    def __getitem__(self, index):
        assert self.inside.acquire(blocking=False)
        self.threads.add(threading.get_ident())
        time.sleep(0.0003)
        self.inside.release()
        return index


def test_one_thread_indexes_an_unknown_class_while_read_stays_parallel():
    source, together = Exclusive(4), threading.Barrier(4)
    loader = Loader(source, read=lambda i: together.wait(20) * 0 + i, batch_size=4, workers=4)
    assert flat(loader) == [0, 1, 2, 3]
    assert len(source.threads) == 1


@pytest.mark.filterwarnings("ignore:the loop is waiting")
@pytest.mark.parametrize("wrap", [lambda source: source, columns])
def test_two_loaders_take_turns_at_one_source(wrap):
    source = Exclusive()
    pairs = zip(*(Loader(wrap(source), batch_size=4) for _ in range(2)), strict=True)
    assert [a.tolist() + b.tolist() for a, b in pairs][-1] == [60, 61, 62, 63] * 2


def test_a_source_that_says_so_is_indexed_by_several_threads():
    together = threading.Barrier(4)

    class Safe(Numbers):
        thread_safe = True

        def __getitem__(self, index):
            together.wait(20)
            return index

    assert flat(Loader(Safe(4), batch_size=4, workers=4)) == [0, 1, 2, 3]


def test_a_wrapper_does_not_borrow_the_declarations_of_what_it_forwards_to():
    class Inner(Numbers):
        thread_safe = True

        def __getitems__(self, indices):
            return [-1] * len(indices)

    class Wrapper(Exclusive):
        def __getattr__(self, name):
            return getattr(Inner(), name)

    assert flat(Loader(Wrapper(16), batch_size=8, workers=4)) == list(range(16))


def test_waiting_for_the_indexing_thread_warns_once(monkeypatch):
    clock, caller = [0.0], threading.current_thread()
    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])

    class Slow(Numbers):
        def __getitem__(self, index):
            assert threading.current_thread() is not caller
            clock[0] += 0.01
            return index

    loader = Loader(Slow(100), batch_size=4, workers=2, prefetch=0)
    with pytest.warns(UserWarning, match="processes=True.*thread_safe") as caught:
        list(loader), list(loader)
    assert len(caught) == 1


@pytest.mark.parametrize("source", [Numbers(), lambda: iter(range(8))], ids=["indexed", "stream"])
def test_without_workers_everything_runs_on_the_callers_thread(source):
    loader = Loader(source, read=lambda _: threading.get_ident(), batch_size=2, workers=0)
    assert set(flat(loader)) == {threading.get_ident()}


def test_a_collator_is_never_called_by_two_threads_at_once():
    probe = Exclusive()
    loader = Loader(range(64), collate=lambda rows: np.array(probe[rows]), batch_size=2, workers=4)
    assert [a.tolist() == b.tolist() for a, b in zip(loader, loader, strict=True)] == [True] * 32


# __getitems__


class Batched:
    def __init__(self, bad=()):
        self.calls, self.bad = [], bad

    def __len__(self):
        return 8

    def __getitems__(self, indices):
        self.calls.append(indices)
        if set(indices) & set(self.bad):
            raise KeyError("gone")
        return [10 * index for index in indices]


@pytest.mark.parametrize("processes", [False, True])
def test_getitems_is_enough(processes):
    loader = Loader(Batched(), read=lambda x: x + 1, batch_size=4, processes=processes)
    assert flat(loader) == list(range(1, 80, 10))


def test_getitems_may_give_the_rows_of_an_array():
    class Rows(Batched):
        def __getitems__(self, indices):
            return np.array(indices) * 10

    assert flat(Loader(Rows(), batch_size=4)) == list(range(0, 80, 10))


def test_getitems_gets_a_whole_batch():
    source = Batched()
    list(Loader(source, batch_size=4))
    assert source.calls == [[0, 1, 2, 3], [4, 5, 6, 7]]


def test_a_failure_of_getitems_is_traced_to_its_sample():
    with pytest.raises(SampleError, match="sample 5 failed with KeyError"):
        list(Loader(Batched(bad=[5]), batch_size=4))
    assert flat(Loader(Batched(bad=[5]), batch_size=4, max_errors=1))[4:] == [40, 60, 70]


def test_getitems_that_loses_an_item_is_blamed_and_never_skipped():
    class Short(Batched):
        def __getitems__(self, indices):
            return indices[1:]

    with pytest.raises(TypeError, match="Short.__getitems__ returned 3 items for 4"):
        list(Loader(Short(), batch_size=4, max_errors=100))


def test_an_inherited_getitems_does_not_pass_over_a_subclasss_getitem():
    class Transformed(Batched):
        def __getitem__(self, index):
            return -index

    assert flat(Loader(Transformed(), batch_size=4)) == [-index for index in range(8)]


# Epoch overlap


def test_a_variable_that_read_uses_is_seen_from_the_first_batch_of_the_next_epoch():
    state = {}
    loader = Loader(range(16), read=lambda _: state["k"], batch_size=4)
    for state["k"] in (1, 2, 3):
        assert flat(loader) == [state["k"]] * 16


def test_samples_that_are_relabelled_in_place_are_never_stale():
    @dataclasses.dataclass
    class Sample:
        label: int

    samples = [Sample(0) for _ in range(16)]
    loader = Loader(samples, batch_size=4)
    for label in range(4):
        for sample in samples:
            sample.label = label
        assert {value for batch in loader for value in batch.label.tolist()} == {label}


@pytest.mark.parametrize(("read", "early"), [(None, True), (dict, False)])
def test_our_files_are_read_early_unless_the_users_code_takes_part(
    tmp_path, monkeypatch, read, early
):
    (tmp_path / "a").mkdir()
    for name in range(8):
        (tmp_path / "a" / f"{name}.jpg").write_bytes(b"x")
    loader = Loader(image_folder(tmp_path), read=read, batch_size=2)
    opened, real = threading.Semaphore(0), labelled.read_files
    monkeypatch.setattr(
        labelled, "read_files", lambda paths: opened.release(len(paths)) or real(paths)
    )
    list(loader), list(loader)
    assert all(opened.acquire(timeout=20) for _ in range(16))
    assert opened.acquire(timeout=20 if early else 0.1) == early


# set_epoch


class Epochal(Numbers):
    epoch = 0

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __getitem__(self, index):
        return self.epoch


class EpochalStream:
    epoch = 0
    set_epoch = Epochal.set_epoch

    def __iter__(self):
        return iter([self.epoch] * 8)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (Epochal, {}),
        (Epochal, {"overlap_epochs": True}),
        (Epochal, {"processes": True}),
        (EpochalStream, {}),
        (lambda: lambda: EpochalStream(), {}),
    ],
)
def test_a_source_is_told_each_epoch(kind, options):
    loader = Loader(kind(), batch_size=2, **options)
    assert [set(flat(loader)) for _ in range(4)] == [{0}, {1}, {2}, {3}]
    loader.set_epoch(9)
    assert set(flat(loader)) == {9}


@pytest.mark.parametrize("kind", [Epochal, EpochalStream])
def test_the_users_own_set_epoch_wins(kind):
    source = kind()
    loader = Loader(source, batch_size=2)
    for epoch in (5, 6, 6):
        source.set_epoch(epoch)
        assert set(flat(loader)) == {epoch}


def test_another_loaders_set_epoch_is_not_taken_for_the_users():
    first = Loader(Epochal(), batch_size=2)
    for _ in range(4):
        list(first)
    second = dataclasses.replace(first, batch_size=4)
    assert [set(flat(loader)) for loader in (second, first, second)] == [{0}, {4}, {1}]


def test_len_changes_nothing_and_is_this_epochs():
    indices = list(range(10))
    loader = Loader(range(100), sampler=lambda epoch: indices, batch_size=5)
    for first, steps in ((0, 2), (10, 3), (20, 4)):
        seen = [(batch[0], len(loader)) for batch in loader]
        assert (seen[0][0], [length for _, length in seen]) == (first, [steps] * steps)
        assert len(loader) == steps
        indices = list(range(first + 10, first + 15 + 5 * steps))


# Ranks


class Strided:
    def __init__(self, rank, name="world_size"):
        self.rank = rank
        setattr(self, name, 2)

    def __iter__(self):
        return iter(range(self.rank, 12, 2))


@pytest.mark.parametrize("name", ["world_size", "num_replicas"])
@pytest.mark.parametrize("shard", [lambda rank: None, lambda rank: (rank, 2), lambda rank: (0, 1)])
def test_what_shards_itself_is_not_sharded_again(name, shard):
    for rank in range(2):
        own, common = Strided(rank, name), {"batch_size": 4, "shard": shard(rank)}
        assert flat(Loader(range(12), sampler=own, **common)) == list(own)
        assert flat(Loader(own, **common)) == list(own)


def test_ranks_of_a_stream_that_shards_itself_draw_different_numbers():
    ranks = [Loader(Strided(r), read=lambda _, rng: rng.random(), batch_size=4) for r in range(2)]
    assert len({*flat(ranks[0]), *flat(ranks[1])}) == 12


def test_a_share_that_contradicts_shard_is_refused():
    with pytest.raises(ValueError, match=r"Strided already takes the share \(1, 2\)"):
        list(Loader(Strided(1), batch_size=4, shard=(0, 4)))
    with pytest.raises(ValueError, match="returned a Strided that shards itself"):
        list(Loader(lambda: Strided(1), batch_size=4, shard=(1, 2)))
    with pytest.raises(ValueError, match="returned a Strided that shards itself"):
        list(Loader(range(12), sampler=lambda: Strided(1), batch_size=4, shard=(1, 2)))
    with pytest.raises(ValueError, match="returned a Strided that shards itself"):
        list(Loader(range(12), batches=lambda: Strided(1), shard=(1, 2)))


class Unknown:
    def __iter__(self):
        return iter(range(8))


@pytest.mark.parametrize(
    ("options", "warns"),
    [
        ({"source": Unknown()}, 1),
        ({"source": lambda: iter(range(8))}, 1),
        ({"source": range(8), "sampler": Unknown()}, 1),
        ({"source": Unknown(), "shard": (1, 2)}, 0),
        ({"source": range(8), "sampler": list(range(8))}, 0),
        ({"source": range(8), "sampler": lambda epoch: range(8)}, 0),
    ],
)
def test_on_several_ranks_what_might_shard_itself_warns_once(monkeypatch, options, warns):
    loader = Loader(**options, batch_size=2)
    monkeypatch.setattr(loader.adapter(), "shard", lambda: (1, 2))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert flat(loader) == flat(loader) == [2, 3, 6, 7]
    assert ["shard=(0, 1)" in str(each.message) for each in caught] == [True] * warns
