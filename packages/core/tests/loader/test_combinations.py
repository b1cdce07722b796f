"""A random nest of sources, under a random order, rank count and resume point, against a model.

The model is made of lists. It asks the product only for the keyed choices, and does so on bare
ranges: the permutation of a split, and the cycles and turns of a mix.
"""

import functools
import itertools
import json
import math
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dali_adapters.core import Blocks, Loader, buckets, columns, concat, mix, split, subset

pytestmark = pytest.mark.filterwarnings(
    "ignore:there are too few", "ignore:last_batch=.drop", "ignore:a mix has other samples"
)


class Nest(NamedTuple):
    source: object
    items: Callable[[int], list[int]]
    """What it holds in an epoch."""


class Batched:
    def __init__(self, items):
        self.items = items

    def __len__(self):
        return len(self.items)

    def __getitems__(self, indices):
        return [self.items[index] for index in indices]


def picked(source, inner, picks):
    return Nest(source, lambda epoch: [inner.items(epoch)[index] for index in picks])


def mixed(parts, counts, seed):
    lengths = [len(part.source) for part in parts]
    tagged = [[(number, index) for index in range(n)] for number, n in enumerate(lengths)]
    cycles = [[] for _ in parts]
    for number, index in mix(tagged, lengths, seed=seed):
        cycles[number].append(index)
    assert [sorted(cycle) for cycle in cycles] == [list(range(n)) for n in lengths]

    @functools.cache
    def items(epoch):
        turns = [number for number, _ in mix(tagged, counts, sum(counts), seed).at_epoch(epoch)]
        assert Counter(turns) == Counter(dict(enumerate(counts)))
        draws, found = [epoch * count for count in counts], []
        for number in turns:
            rounds, place = divmod(draws[number], lengths[number])
            found.append(parts[number].items(rounds)[cycles[number][place]])
            draws[number] += 1
        return found

    weights = [count / sum(counts) for count in counts]
    return Nest(mix([part.source for part in parts], weights, sum(counts), seed), items)


@st.composite
def nests(draw, leaves, starts, depth):
    if not depth:
        start = next(starts)
        items = list(range(start, start + draw(st.integers(1, 14))))
        return Nest(draw(st.sampled_from(leaves))(items), lambda _: items)
    inside = st.integers(0, depth - 1).flatmap(lambda less: nests(leaves, starts, less))
    kind = draw(st.sampled_from(["mix", "concat", "split", "subset", "slice"]))
    parts = draw(st.lists(inside, min_size=1, max_size=3 if kind in ("mix", "concat") else 1))
    inner, length, seed = parts[0], len(parts[0].source), draw(st.integers(0, 3))
    if kind == "mix":
        counts = [draw(st.integers(number == 0, 12)) for number in range(len(parts))]
        return mixed(parts, counts, seed)
    if kind == "split" and length > 1:
        cut, side = draw(st.integers(1, length - 1)), draw(st.integers(0, 1))
        [order] = split(range(length), [1], seed)
        source = split(inner.source, [cut / length, 1 - cut / length], seed)[side]
        return picked(source, inner, list(order)[cut:] if side else list(order)[:cut])
    if kind == "subset":
        picks = draw(st.lists(st.integers(0, length - 1), min_size=1, max_size=20))
        return picked(subset(inner.source, picks), inner, picks)
    if kind == "slice" and range(length)[cut := draw(st.slices(length))]:
        return picked(concat(inner.source)[cut], inner, range(length)[cut])
    source = concat(*(part.source for part in parts))
    return Nest(source, lambda epoch: [item for part in parts for item in part.items(epoch)])


def as_columns(items):
    return columns(np.array(items))


@st.composite
def orders(draw, length):
    """The loader's arguments that set its order."""
    kind = draw(st.sampled_from(["batches", "buckets", "shuffle", "sampler"]))
    indices = st.integers(0, length - 1)
    if kind == "shuffle":
        return {"shuffle": draw(st.sampled_from([False, True, 5, Blocks(3, 4)]))}
    if kind == "sampler":
        return {"sampler": draw(st.lists(indices, min_size=1, max_size=30))}
    if kind == "buckets":
        lengths = draw(st.lists(st.integers(0, 9), min_size=length, max_size=length))
        return {"batches": buckets(lengths, max_tokens=draw(st.integers(9, 30)))}
    batches = draw(st.lists(st.lists(indices, min_size=1, max_size=5), min_size=1, max_size=14))
    return {"batches": lambda epoch: batches[:: -1 if epoch % 2 else 1]}


def indices_of(order, length, epoch):
    if "batches" in order:
        return [index for batch in order["batches"](epoch) for index in batch]
    loader = Loader(range(length), batch_size=99, workers=0, **order)
    loader.set_epoch(epoch)
    return np.concatenate(list(loader)).tolist()


@settings(max_examples=200)
@given(
    data=st.data(),
    leaves=st.sampled_from([[as_columns], [list, as_columns, Batched]]),
    policy=st.sampled_from(["partial", "pad", "drop"]),
    worlds=st.tuples(st.integers(1, 4), st.integers(1, 4)),
    sizes=st.tuples(st.integers(1, 5), st.integers(1, 5)),
    epoch=st.integers(0, 5),
)
def test_any_nest_resumes_exactly_on_any_ranks(data, leaves, policy, worlds, sizes, epoch):
    nest = data.draw(nests(leaves, itertools.count(0, 100), depth=3))
    length = len(nest.source)
    order = data.draw(orders(length))
    by_batches = "batches" in order

    def loaders(world, size):
        options = {"last_batch": policy, "with_info": True, "workers": 0, **order}
        options["batch_size"] = None if by_batches else size
        return [Loader(nest.source, shard=(rank, world), **options) for rank in range(world)]

    def delivered(ranks, most=None):
        steps = list(itertools.islice(zip(*ranks, strict=True), most))
        rows = [(b[i.mask], i.indices[i.mask]) for step in steps for b, i in step]
        return len(steps), [pair for row in rows for pair in zip(*row, strict=True)]

    def step_count(units, world, size):
        steps = units / (world if by_batches else world * size)
        return math.floor(steps) if policy == "drop" else math.ceil(steps)

    indices = indices_of(order, length, epoch)
    units = list(map(len, order["batches"](epoch))) if by_batches else [1] * len(indices)
    before, after = (loaders(*pair) for pair in zip(worlds, sizes, strict=True))
    for loader in before:
        loader.set_epoch(epoch)
    steps = step_count(len(units), worlds[0], sizes[0])
    assert {len(loader) for loader in before} == {steps}

    _, seen = delivered(before, data.draw(st.integers(0, max(steps - 1, 0))))
    [state] = {json.dumps(loader.state_dict()) for loader in before}
    done = [0, *itertools.accumulate(units)].index(len(seen))
    left = step_count(len(units) - done, worlds[1], sizes[1])
    for loader in after:
        loader.load_state_dict(json.loads(state))
    assert {loader.remaining() for loader in after} == {left}
    taken, rest = delivered(after)

    if policy == "drop":
        indices = indices[: sum(units[: done + left * worlds[1] * (1 if by_batches else sizes[1])])]
    items = nest.items(epoch)
    assert taken == left
    assert seen + rest == [(items[index], index) for index in indices]
    assert not left or {loader.state_dict()["epoch"] for loader in after} == {epoch + 1}
