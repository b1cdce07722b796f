import itertools
import math
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dali_adapters.core import Loader

pytestmark = pytest.mark.filterwarnings("ignore:there are too few", "ignore:last_batch=.drop")


def ids(batches):
    return [batch.tolist() for batch in batches]


def flat(batches):
    return list(itertools.chain.from_iterable(ids(batches)))


@settings(max_examples=250)
@given(
    length=st.integers(1, 60),
    batch_size=st.integers(1, 9),
    world=st.integers(1, 5),
    policy=st.sampled_from(["partial", "drop", "pad"]),
    shuffle=st.sampled_from([False, True, 5]),
    kind=st.sampled_from(["indexed", "stream", "sampler"]),
)
def test_ranks_share_each_epoch_exactly(length, batch_size, world, policy, shuffle, kind):
    options = {
        "indexed": {"source": range(length), "shuffle": shuffle},
        "stream": {"source": lambda: iter(range(length)), "shuffle": shuffle and 7},
        "sampler": {"source": range(length), "sampler": list(range(length))[::-1]},
    }[kind]
    order = flat(Loader(**options, batch_size=length, prefetch=0))
    assert sorted(order) == list(range(length))
    loaders = [
        Loader(
            **options, batch_size=batch_size, last_batch=policy, shard=(r, world), with_info=True
        )
        for r in range(world)
    ]
    ranks = [list(loader) for loader in loaders]

    step_size = batch_size * world
    steps = length // step_size if policy == "drop" else math.ceil(length / step_size)
    assert [len(rank) for rank in ranks] == [steps] * world
    if kind != "stream":
        assert [len(loader) for loader in loaders] == [steps] * world
    in_rank_order = list(itertools.chain.from_iterable(zip(*ranks, strict=True)))
    real = flat(batch[info.mask] for batch, info in in_rank_order)
    assert real == (order[: steps * step_size] if policy == "drop" else order)
    for batch, info in in_rank_order:
        assert info.indices.tolist() == np.where(info.mask, batch, -1).tolist()
        assert 1 <= len(batch) <= batch_size
        assert policy == "partial" or len(batch) == batch_size
    if policy == "partial":
        fillers = sum((~info.mask).sum() for _, info in in_rank_order)
        assert fillers == max(0, world * steps - length)


def test_every_epoch_has_the_same_batch_sizes():
    loader = Loader(range(10), batch_size=4, shuffle=True)
    assert [[len(batch) for batch in loader] for _ in range(3)] == [[4, 4, 2]] * 3


def test_a_loop_after_a_break_is_a_whole_epoch():
    loader = Loader(range(12), batch_size=4)
    next(iter(loader))
    assert flat(loader) == list(range(12))


def test_three_shards_see_all_47_samples_in_later_epochs_too():
    loaders = [Loader(range(47), batch_size=4, shuffle=True, shard=(r, 3)) for r in range(3)]
    for _ in range(3):
        ranks = [ids(loader) for loader in loaders]
        assert [len(rank) for rank in ranks] == [4, 4, 4]
        assert sorted(i for rank in ranks for batch in rank for i in batch) == list(range(47))


def test_the_tail_borrows_from_the_step_before():
    ranks = [ids(Loader(range(17), batch_size=4, shard=(r, 2))) for r in range(2)]
    assert ranks[0] == [[0, 1, 2, 3], [8, 9, 10, 11], [15]]
    assert ranks[1] == [[4, 5, 6, 7], [12, 13, 14], [16]]


def test_filler_under_partial_warns_once():
    loader = Loader(range(2), batch_size=4, shard=(2, 3), with_info=True)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        masks = [info.mask.tolist() for _ in range(3) for _, info in loader]
    assert masks == [[False]] * 3
    assert ["filler" in str(warning.message) for warning in caught] == [True]


def test_dropping_the_only_batch_warns():
    with pytest.warns(UserWarning, match="leaves no batch"):
        assert list(Loader(range(3), batch_size=4, last_batch="drop")) == []


def test_only_an_iterator_that_delivered_uses_up_its_epoch():
    loader = Loader(range(8), batch_size=2, with_info=True)
    iter(loader)
    assert next(iter(loader))[1].epoch == 0
    assert {info.epoch for _, info in loader} == {1}
    loader.set_epoch(7)
    iter(loader)
    assert [{info.epoch for _, info in loader} for _ in range(2)] == [{7}, {8}]


def test_an_iterator_starts_where_the_loader_stands_at_its_first_batch():
    loader = Loader(range(4), batch_size=2, with_info=True)
    batches = iter(loader)
    loader.load_state_dict({**loader.state_dict(), "epoch": 3, "position": 2})
    assert [(batch.tolist(), info.epoch) for batch, info in batches] == [([2, 3], 3)]
    assert {info.epoch for _, info in loader} == {4}


class StartsOver:
    def __iter__(self):
        self.numbers = iter(range(40))
        return self

    def __next__(self):
        return next(self.numbers)


def test_an_iterator_that_starts_over_in_iter_gives_many_epochs():
    loader = Loader(StartsOver(), batch_size=4)
    loader.peek()
    assert flat(loader) == flat(loader) == list(range(40))
    next(iter(loader))
    assert flat(loader) == list(range(40))


def test_two_live_iterators_each_give_a_whole_epoch():
    loader = Loader(range(12), batch_size=4, shuffle=True)
    first, second = zip(*zip(loader, loader, strict=True), strict=True)
    twin = Loader(range(12), batch_size=4, shuffle=True)
    assert [flat(first), flat(second)] == [flat(twin), flat(twin)]


def test_the_order_depends_on_seed_and_epoch_alone():
    def order(epoch, seed=0, **options):
        loader = Loader(range(50), shuffle=True, seed=seed, **options)
        loader.set_epoch(epoch)
        return flat(loader)

    running = Loader(range(50), batch_size=8, shuffle=True)
    orders = [flat(running) for _ in range(4)]
    assert orders == [order(epoch, batch_size=3, workers=0, prefetch=5) for epoch in range(4)]
    assert len({*map(tuple, orders), tuple(order(0, seed=1, batch_size=8))}) == 5


def test_a_generator_function_gives_a_whole_second_epoch():
    def numbers():
        yield from range(10)

    loader = Loader(numbers, batch_size=4)
    assert [flat(loader), flat(loader)] == [list(range(10))] * 2


def test_a_stream_function_may_take_the_epoch():
    loader = Loader(lambda epoch: [epoch] * 2, batch_size=4)
    assert [flat(loader), flat(loader)] == [[0, 0], [1, 1]]


@pytest.mark.parametrize("wrap", [lambda items: items, lambda items: lambda: items])
@pytest.mark.parametrize("first_pass", [list, lambda loader: next(iter(loader))])
def test_a_one_shot_iterator_raises_in_its_second_epoch(wrap, first_pass):
    loader = Loader(wrap(number for number in range(100)), batch_size=4)
    first_pass(loader)
    with pytest.raises(RuntimeError, match="one-shot"):
        list(loader)


def test_an_unknown_length_is_a_type_error():
    loader = Loader(lambda: iter(range(5)), batch_size=2)
    with pytest.raises(TypeError, match="no len"):
        len(loader)
    assert loader


def test_a_sampler_function_gives_each_epoch_its_order():
    loader = Loader(list("abcd"), batch_size=2, sampler=lambda epoch: [epoch, 3, 3])
    assert len(loader) == 2
    assert [list(loader), list(loader)] == [[["a", "d"], ["d"]], [["b", "d"], ["d"]]]


def test_an_endless_sampler_is_read_as_needed():
    loader = Loader(range(3), batch_size=2, sampler=itertools.cycle([2, 1, 0]))
    assert ids(itertools.islice(loader, 3)) == [[2, 1], [0, 2], [1, 0]]


class EpochSampler:
    epoch = 0

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __iter__(self):
        return iter([self.epoch])


def test_a_sampler_is_told_the_epoch_unless_the_user_tells_it():
    sampler = EpochSampler()
    loader = Loader(range(10), batch_size=1, sampler=sampler)
    assert [flat(loader), flat(loader)] == [[0], [1]]
    sampler.set_epoch(8)
    assert [flat(loader), flat(loader)] == [[8], [8]]


@pytest.mark.parametrize("source", [range(10), iter(range(10))], ids=["indexed", "one-shot"])
def test_peek_uses_up_no_sample_and_no_epoch(source):
    loader = Loader(source, batch_size=4, with_info=True)
    assert ids(batch for batch, _ in loader.peek(2)) == [[0, 1, 2, 3], [4, 5, 6, 7]]
    batches, infos = zip(*loader, strict=True)
    assert flat(batches) == list(range(10))
    assert infos[0].epoch == 0
