import itertools
import json
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dali_adapters.core import Loader, Pad, buckets
from dali_adapters.core._order.buckets import _stable_order

pytestmark = pytest.mark.filterwarnings("ignore:there are too few")


def ids(batches):
    return [batch.tolist() for batch in batches]


def of_sizes(*sizes):
    numbers = itertools.count()
    return [list(itertools.islice(numbers, size)) for size in sizes]


def on_ranks(world, batches, **options):
    shards = [(rank, world) for rank in range(world)]
    return [Loader(range(99), batches=batches, shard=shard, **options) for shard in shards]


@pytest.mark.parametrize(
    ("sizes", "world", "steps"),
    [
        ((3, 2, 4), 2, [[3, 2], [2, 2]]),
        ((2, 9), 4, [[2, 3, 3, 3]]),
        ((4, 4, 1), 2, [[2, 2], [4, 1]]),
        ((1, 1, 5, 1, 1, 1), 2, [[1, 1], [5, 1], [1, 1]]),
        ((3, 1, 1, 1), 3, [[1, 1, 1], [1, 1, 1]]),
    ],
)
def test_the_last_batches_are_split_so_that_no_rank_goes_without(sizes, world, steps):
    found = list(zip(*map(ids, on_ranks(world, of_sizes(*sizes))), strict=True))
    assert [list(map(len, step)) for step in found] == steps
    assert [index for step in found for batch in step for index in batch] == list(range(sum(sizes)))


@pytest.mark.parametrize(
    ("sizes", "world", "indices"),
    [
        ((3, 3, 1), 1, [[[0, 1, 2], [3, 4, 5], [6, -1, -1]]]),
        ((3, 1, 2), 2, [[[0, 1, 2], [4, -1]], [[3], [5, -1]]]),
        ((2, 2, 1), 2, [[[0, 1], [4, -1]], [[2, 3], [-1, -1]]]),
    ],
)
def test_pad_fills_a_piece_or_a_short_last_batch(sizes, world, indices):
    loaders = on_ranks(world, of_sizes(*sizes), last_batch="pad", with_info=True)
    assert [[info.indices.tolist() for _, info in loader] for loader in loaders] == indices


def test_a_function_gives_each_epoch_its_batches_and_its_length():
    loader = Loader(range(9), batches=lambda epoch: [np.array([epoch, 8])] * (epoch + 1))
    assert (len(loader), ids(loader)) == (1, [[0, 8]])
    assert (len(loader), ids(loader)) == (2, [[1, 8]] * 2)


def test_endless_batches_are_read_as_needed():
    loader = Loader(range(9), batches=itertools.cycle([[1], (2, 3), range(3)]))
    assert ids(itertools.islice(loader, 4)) == [[1], [2, 3], [0, 1, 2], [1]]
    with pytest.raises(TypeError, match="no len"):
        len(loader)


def test_a_sampler_may_refill_one_list():
    def refilling():
        batch = [0]
        for batch[0] in range(5):
            yield batch

    assert ids(Loader(range(5), batches=refilling)) == [[0], [1], [2], [3], [4]]


class ShardedBatches:
    world_size = 2

    def __init__(self, rank):
        self.rank, self.epoch = rank, 0

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __iter__(self):
        return iter([[self.epoch] * (self.rank + 1), [5 + self.rank]])


def test_batches_that_shard_themselves_are_kept_whole_and_share_one_state():
    first, second = (Loader(range(9), batches=ShardedBatches(rank)) for rank in range(2))
    assert [ids(second), ids(second)] == [[[0, 0], [6]], [[1, 1], [6]]]
    next(iter(first))
    second = Loader(range(9), batches=ShardedBatches(1))
    second.load_state_dict(first.state_dict())
    assert ids(second) == [[6]]


def test_a_bad_sample_is_skipped_from_its_batch():
    batches = [[1, 0, 2], [0], [4]]
    loader = Loader(range(9), read=lambda i: 4 // i, batches=batches, max_errors=2, with_info=True)
    assert [(b.tolist(), info.indices.tolist()) for b, info in loader] == [
        ([4, 2], [1, 2]),
        ([1], [4]),
    ]
    assert [bad.index for bad in loader.skipped] == [0, 0]


def test_rng_follows_the_position_as_at_any_batch_size():
    def draws(**options):
        loader = Loader(range(9), read=lambda _, rng: rng.random(), **options)
        return np.concatenate(list(loader)).tolist()

    assert draws(batches=of_sizes(1, 5, 3)) == draws(batch_size=4)


def test_a_copy_of_the_loader_has_the_same_buckets():
    loader = Loader(range(50), batches=buckets(np.arange(50), max_tokens=200))
    assert ids(pickle.loads(pickle.dumps(loader))) == ids(loader)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({}, TypeError, "needs `batch_size`, or else `batches`"),
        ({"batches": [[0]], "batch_size": 2}, ValueError, "leave `batch_size` out"),
        ({"batches": [[0]], "shuffle": True}, ValueError, "leave `shuffle` out"),
        ({"batches": [[0]], "sampler": [0]}, ValueError, "leave `sampler` out"),
        ({"batches": 4}, TypeError, "must be lists of indices"),
        ({"batches": [0, 1]}, TypeError, "each batch must be a list"),
        ({"batches": []}, ValueError, "is empty"),
        ({"batches": [[0], []]}, ValueError, "an empty batch"),
        ({"batches": [[0, 9]]}, IndexError, "index 9; the source has indices 0 to 8"),
        ({"batches": [[-1]]}, IndexError, "index -1"),
        ({"batches": [[0.0]]}, TypeError, "integer indices"),
        ({"batches": np.ones((1, 9), bool)}, TypeError, "integer indices"),
        (
            {"batches": buckets([1] * 8, max_tokens=4)},
            ValueError,
            "8 lengths, but the source has 9",
        ),
        ({"batches": [[0]], "source": iter([1])}, ValueError, "this is a stream"),
    ],
)
def test_wrong_batches_say_what_to_do(options, error, message):
    with pytest.raises(error, match=message):
        list(Loader(**{"source": range(9), **options}))


def test_a_state_is_refused_for_other_batches():
    def loader(lengths=(1, 2, 3, 4), **options):
        return Loader(range(4), batches=buckets(lengths, **{"max_tokens": 4, **options}))

    state = json.loads(json.dumps(loader().state_dict()))
    loader(np.float32([1, 2, 3, 4]), max_tokens=4.0).load_state_dict(state)
    for other, fact in [
        (loader(max_tokens=5), "max_tokens"),
        (loader(max_samples=1), "max_samples"),
        (loader(seed=1), "bucket seed"),
        (loader((1, 2, 4, 3)), "bucket lengths"),
        (Loader(range(4), batches=[[0]]), "batches"),
        (Loader(range(4), batch_size=1), "batches"),
    ]:
        with pytest.raises(ValueError, match=f"saved with {fact}"):
            other.load_state_dict(state)
    shorter = Loader(range(4), batches=[[0]])
    shorter.load_state_dict({**shorter.state_dict(), "position": 3})
    with pytest.raises(ValueError, match="after batch 3 of epoch 0, but this epoch has only 1"):
        list(shorter)


@settings(max_examples=100)
@given(
    lengths=st.lists(st.integers(0, 300), min_size=1, max_size=80)
    | st.lists(st.floats(0, 300, width=32), min_size=1, max_size=80),
    max_tokens=st.integers(300, 2000) | st.floats(300, 2000),
    max_samples=st.none() | st.integers(1, 9),
    epoch=st.integers(0, 9),
)
def test_buckets_hold_each_sample_once_within_the_limits(lengths, max_tokens, max_samples, epoch):
    plan = buckets(lengths, max_tokens=max_tokens, max_samples=max_samples)
    batches = list(plan(epoch))
    assert sorted(itertools.chain(*batches)) == list(range(len(lengths)))
    assert len(batches) == len(plan(epoch)) == len(list(plan(epoch + 1)))
    for batch in batches:
        assert len(batch) * max(lengths[index] for index in batch) <= max_tokens
        assert 1 <= len(batch) <= (max_samples or len(lengths))


@pytest.mark.parametrize(
    "values",
    [
        np.array([0.0, -0.0, 5e-324, 1.0, np.nextafter(1, 2), 2.0, 1e300]),
        np.array([0, 1, 255], np.uint8),
        np.array([0, 1, 2**16, 2**32 - 1], np.uint32),
        np.array([0, 1, 2**53, 2**53 + 1, 2**64 - 1], np.uint64),
    ],
    ids=lambda values: str(values.dtype),
)
@pytest.mark.parametrize("count", [1, 2, 255, 256, 5000])
def test_lengths_are_sorted_by_every_bit_and_ties_keep_their_order(values, count):
    lengths = np.random.default_rng(count).choice(values, count)
    assert _stable_order(lengths).tolist() == np.argsort(lengths, kind="stable").tolist()


def test_buckets_are_full_waste_little_and_differ_each_epoch():
    lengths = np.random.default_rng(0).lognormal(5, 0.8, 5000)  # No two are the same.
    plan = buckets(lengths, max_tokens=8192)
    first, second = plan(0), plan(1)
    padded = sum(len(batch) * lengths[batch].max() for batch in first)
    assert lengths.sum() > 0.9 * padded
    assert lengths.sum() > 0.85 * 8192 * len(first)
    assert len({*map(frozenset, first)} & {*map(frozenset, second)}) < 0.1 * len(first)
    assert list(map(len, first)) != list(map(len, second))
    assert first == plan(0) != buckets(lengths, max_tokens=8192, seed=1)(0)


@pytest.mark.parametrize(
    ("lengths", "options", "message"),
    [
        ([3, 11, 4], {}, "sample 1 has length 11, but max_tokens is 10"),
        ([3, -1], {}, "sample 1 has length -1"),
        ([3, np.nan], {}, "sample 1 has length nan"),
        ([], {}, "one number for each sample"),
        ([[1, 2]], {}, "one number for each sample"),
        ([1], {"max_tokens": 0}, "max_tokens must be positive"),
        ([1], {"max_samples": 0}, "max_samples must be at least 1"),
    ],
)
def test_wrong_lengths_say_what_to_do(lengths, options, message):
    with pytest.raises(ValueError, match=message):
        buckets(lengths, **{"max_tokens": 10, **options})


def padded(rows, pad):
    [batch] = Loader([{"x": row} for row in rows], batch_size=len(rows), pad={"x": pad})
    return batch["x"]


@pytest.mark.parametrize(
    ("dtype", "value"),
    [("int8", -100), ("uint8", 255.0), ("bool", True), ("float16", -np.inf), ("float32", np.nan)],
)
def test_pad_fills_with_its_value(dtype, value):
    values, lengths = padded([np.zeros(2, dtype), np.zeros(0, dtype)], Pad(3, value))
    np.testing.assert_array_equal(
        values, np.array([[0, 0, value], [value] * 3], dtype), strict=True
    )
    assert lengths.tolist() == [2, 0]


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        *[("uint8", -1), ("int8", 128), ("int64", 0.5), ("int64", np.nan), ("int64", 2**63)],
        *[("int64", 2**70), ("bool", 2), ("float16", -1e9), ("float16", 1e-12), ("float32", 1j)],
    ],
)
def test_a_fill_value_that_the_type_cannot_hold_is_refused(dtype, value):
    with pytest.raises(ValueError, match=f'field "x" is {dtype}, which cannot hold the fill value'):
        padded([np.zeros(2, dtype)], Pad(value=value))


def test_a_tuple_pads_several_axes():
    rows = [np.full((1, 3, 2), 1), np.full((2, 1, 2), 2), []]
    values, lengths = padded(rows, Pad((None, 4), value=9))
    assert values.shape == (3, 2, 4, 2)
    assert values[..., 0].reshape(3, 8).tolist() == [
        [1, 1, 1, 9, 9, 9, 9, 9],
        [2, 9, 9, 9, 2, 9, 9, 9],
        [9] * 8,
    ]
    assert lengths.tolist() == [[1, 3], [2, 1], [0, 3]]
    assert padded(rows[:1], (2,)).lengths.tolist() == [[1]]


def test_an_array_with_no_rows_keeps_its_other_lengths():
    assert padded([np.ones((0, 5)), np.ones((1, 2))], (None, None)).lengths.tolist() == [
        [0, 5],
        [1, 2],
    ]


@pytest.mark.parametrize(
    ("pad", "message"),
    [
        ((None, 2), "sample 1 has length 3 on axis 1, but `pad` fixes it at 2"),
        ((None,) * 4, "has 3 dimensions, but `pad` gives 4 lengths"),
        ((None, None), "pads the first 2 axes only"),
        ((), "is empty"),
        ((1, -1), "at least 0"),
    ],
)
def test_a_tuple_never_cuts_or_guesses(pad, message):
    with pytest.raises(ValueError, match=message):
        padded([np.ones((1, 2, 1)), np.ones((1, 3, 2))], pad)


@pytest.mark.parametrize("collate", [None, lambda rows: {"t": {"x": [r["t"]["x"] for r in rows]}}])
def test_a_ragged_field_is_a_list_even_where_its_rows_agree(collate):
    samples = [{"t": {"x": np.full(length, length)}} for length in (2, 2, 1, 3, 0)]
    loader = Loader(samples, batch_size=2, ragged=["t.x"], collate=collate)
    fields = [batch["t"]["x"] for batch in loader]
    assert {type(field) for field in fields} == {list}
    assert list(map(ids, fields)) == [[[2, 2], [2, 2]], [[1], [3, 3, 3]], [[]]]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"ragged": "x"}, TypeError, "must be a list of fields"),
        ({"ragged": ["y"]}, ValueError, '`ragged` names field "y"'),
        ({"ragged": ["x"], "pad": {"x": None}}, ValueError, "in both `pad` and `ragged`"),
    ],
)
def test_wrong_ragged_fields_say_what_to_do(options, error, message):
    with pytest.raises(error, match=message):
        list(Loader([{"x": [1]}], batch_size=1, **options))
