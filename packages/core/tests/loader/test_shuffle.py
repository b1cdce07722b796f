import collections
import itertools
import sys
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dali_adapters.core import Loader
from dali_adapters.core._keys import derive_key, scramble
from dali_adapters.core._order.stream import buffer_shuffled
from dali_adapters.core._permutation import shuffled

KEYS = st.integers(0, 2**64 - 1)


def test_scramble_is_splitmix64():
    # The generator's published first outputs for the seed 1234567.
    expected = [6457827717110365317, 3203168211198807973, 9817491932198370423]
    assert scramble(np.arange(1, 4, dtype=np.uint64), 1234567).tolist() == expected


@given(length=st.integers(1, 5000), window=st.integers(1, 6000), key=KEYS)
def test_a_shuffle_is_a_permutation_that_stays_within_its_window(length, window, key):
    positions = np.arange(length)
    order = shuffled(positions, length, window, key)
    assert np.array_equal(np.sort(order), positions)
    assert (abs(order - positions) < window).all()
    assert np.array_equal(shuffled(positions[::-7], length, window, key), order[::-7])


@given(length=st.integers(0, 300), size=st.integers(1, 400), key=KEYS)
def test_a_buffer_shuffle_loses_nothing_and_reads_no_further_than_its_size(length, size, key):
    order = list(buffer_shuffled(range(length), size, key))
    assert sorted(order) == list(range(length))
    assert all(item < position + size for position, item in enumerate(order))


def test_all_orders_of_a_small_source_are_equally_likely():
    orders = (tuple(shuffled(np.arange(4), 4, 4, derive_key(n))) for n in range(2400))
    counts = np.array(list(collections.Counter(orders).values()))
    assert len(counts) == 24
    assert ((counts - 100) ** 2 / 100).sum() < 50  # Chi-squared, 23 degrees of freedom, p = 0.001.


@pytest.mark.parametrize("length", [1025, 100_003])
def test_a_large_shuffle_leaves_no_trace_of_the_source_order(length):
    order = shuffled(np.arange(length), length, length, derive_key(length))
    noise = 4 / length**0.5
    assert abs(np.corrcoef(order, np.arange(length))[0, 1]) < noise
    assert abs(np.corrcoef(order[1:], order[:-1])[0, 1]) < noise


def cost_of_resuming(length, world):
    """The function calls and the peak memory of one rank's resume in mid-epoch and 20 steps."""
    loader = Loader(
        range(length), batch_size=32, shuffle=True, shard=(world - 1, world), prefetch=0, workers=0
    )
    state = {**loader.state_dict(), "epoch": 90, "position": length // 2 + 1}
    calls = itertools.count()
    tracemalloc.start()
    sys.setprofile(lambda *_: next(calls))
    try:
        loader.load_state_dict(state)
        seen = np.concatenate(list(itertools.islice(loader, 20)))
    finally:
        sys.setprofile(None)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert len(set(seen.tolist())) == 640
    return next(calls), peak


def test_a_ranks_cost_grows_with_neither_the_source_nor_the_ranks():
    cost_of_resuming(10**5, 2)  # Fills the caches of a first use.
    small_calls, small_peak = cost_of_resuming(10**5, 2)
    for length, world in [(10**9, 2), (10**9, 1024), (10**15, 1024)]:
        calls, peak = cost_of_resuming(length, world)
        assert calls < 1.2 * small_calls
        assert peak < 1.2 * small_peak


def test_1024_ranks_take_disjoint_runs_of_one_order_of_a_billion():
    def first_step(**options):
        return next(iter(Loader(range(10**9), shuffle=True, prefetch=0, workers=0, **options)))

    whole = first_step(batch_size=4096)
    assert len(set(whole.tolist())) == 4096
    for rank in range(0, 1024, 33):
        assert np.array_equal(first_step(batch_size=4, shard=(rank, 1024)), whole[4 * rank :][:4])
