import collections
import weakref

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dali_adapters.core import Blocks, Loader
from dali_adapters.core._source.contract import BaseSource


class Hold:
    pass


class Fetching(BaseSource):
    """Notes what it is asked to fetch, and what is read without a hold."""

    is_fixed = fetches_ahead = True

    def __init__(self, length):
        self.length, self.fetched, self.requests, self.missed, self.most_held = length, [], 0, [], 0
        self.holds = weakref.WeakValueDictionary()

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        self.most_held = max(self.most_held, len(self.holds))
        if index not in self.holds:
            self.missed.append(index)
        return index

    def fetch_ahead(self, indices):
        distinct = np.unique(indices)
        self.fetched += distinct.tolist()
        self.requests += 1 + np.count_nonzero(np.diff(distinct) > 1)
        return [self.holds.setdefault(index, Hold()) for index in indices.tolist()]


def epoch(source, blocks, state=None, batch_size=16, **options):
    loader = Loader(source, batch_size=batch_size, shuffle=blocks, workers=0, **options)
    if state:
        loader.load_state_dict({**loader.state_dict(), **state})
    return [index for batch in loader for index in batch.tolist()]


@settings(max_examples=60)
@given(length=st.integers(1, 1500), size=st.integers(1, 70), lanes=st.integers(1, 70))
def test_an_epoch_has_each_sample_once(length, size, lanes):
    assert sorted(epoch(range(length), Blocks(size, lanes), batch_size=500)) == list(range(length))


@pytest.mark.parametrize(("length", "size"), [(1003, 8), (9001, 4), (9001, 1100)])
def test_the_lanes_end_to_end_are_whole_blocks_in_a_shuffled_order(length, size):
    order = np.array(epoch(range(length), Blocks(size, lanes=6), batch_size=999))
    laned = length // 6 * 6
    tape = np.concatenate([order[:laned].reshape(-1, 6).T.ravel(), order[laned:]])
    blocks = np.split(tape, np.flatnonzero(np.diff(tape // size)) + 1)
    numbers = [block[0] // size for block in blocks]
    assert sorted(numbers) == list(range(-(-length // size))) != numbers
    assert sum((np.diff(block) > 0).all() for block in blocks) < len(blocks) / 10


def test_the_short_block_is_not_always_the_one_that_is_dropped():
    ends = {epoch(range(35), Blocks(8, 1), seed=seed)[-1] // 8 for seed in range(40)}
    assert ends == {0, 1, 2, 3, 4}


@settings(max_examples=40)
@given(
    length=st.integers(20, 400),
    blocks=st.builds(Blocks, st.integers(1, 12), st.integers(1, 24)),
    batch_size=st.integers(1, 9),
    world=st.integers(1, 4),
    position=st.integers(0, 15),
    last_batch=st.sampled_from(["partial", "drop"]),
)
@pytest.mark.filterwarnings("ignore:there are too few", "ignore:last_batch")
def test_ranks_fetch_ahead_what_they_read_and_little_else(
    length, blocks, batch_size, world, position, last_batch
):
    sources, read = [Fetching(length) for _ in range(world)], set()
    for rank, source in enumerate(sources):
        options = {"shard": (rank, world), "last_batch": last_batch}
        read.update(epoch(source, blocks, {"position": position}, batch_size, **options))
    rest = epoch(range(length), blocks)[position:]
    assert read == set(rest[: len(read) if last_batch == "drop" else None])
    assert sum(len(source.fetched) for source in sources) <= len(read) + length / 20
    assert all(len(source.missed) <= (batch_size == 1) for source in sources)  # That is filler.


@pytest.mark.parametrize("world", [1, 4])
def test_a_block_takes_about_one_request_and_a_rank_holds_its_share_of_the_lanes(world):
    sources = [Fetching(6000) for _ in range(world)]
    for rank, source in enumerate(sources):
        epoch(source, Blocks(16, 64), batch_size=4, shard=(rank, world))
    # Two ranks share a block where their lanes meet, and all share the four after the lanes' end.
    shared = (64 // 4 + 4 * world) * (world > 1)
    assert sum(source.requests for source in sources) <= 6000 // 16 + shared
    assert max(source.most_held for source in sources) <= 1.4 * 16 * 64 / world


def test_a_resume_fetches_no_block_that_was_finished():
    order, source = epoch(range(4000), Blocks(16, 32)), Fetching(4000)
    assert epoch(source, Blocks(16, 32), {"position": 2500}, batch_size=8) == order[2500:]
    assert {index // 16 for index in source.fetched} == {index // 16 for index in order[2500:]}


def test_leaving_the_loop_lets_go_of_what_was_fetched():
    source = Fetching(4000)
    with Loader(source, batch_size=8, shuffle=Blocks(16, 32), workers=0) as loader:
        batches = iter(loader)
        next(batches)
        assert len(source.holds) > 8
        batches.close()
    assert not source.holds


def test_without_a_shuffle_a_step_is_fetched_in_one_request():
    source = Fetching(160)
    assert epoch(source, False) == list(range(160))
    assert (source.requests, source.missed) == (10, [])


def test_sorted_classes_are_mixed_in_every_batch():
    order = np.array(epoch(range(20_000), Blocks(8, 256), batch_size=5000))
    largest = [
        collections.Counter(batch // 200).most_common(1)[0][1] for batch in order.reshape(-1, 50)
    ]
    assert max(largest) <= 8


def test_a_state_is_of_version_2_and_is_refused_under_other_blocks():
    state = Loader(range(100), batch_size=4, shuffle=Blocks(4, 8)).state_dict()
    assert (state["version"], state["order"]) == (2, {"blocks": {"size": 4, "lanes": 8}})
    for other in (Blocks(4, 16), True):
        with pytest.raises(ValueError, match="saved with blocks {'size': 4, 'lanes': 8}"):
            Loader(range(100), batch_size=4, shuffle=other).load_state_dict(state)


def test_wrong_arguments_are_refused():
    with pytest.raises(ValueError, match="size must be at least 1"):
        Blocks(size=0)
    with pytest.raises(TypeError, match="lanes must be an int"):
        Blocks(lanes=2.5)
    with pytest.raises(ValueError, match=r"shuffle=Blocks\(.*needs a source with len"):
        Loader(iter(range(9)), batch_size=2, shuffle=Blocks())
