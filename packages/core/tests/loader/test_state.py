import copy
import itertools
import json
import os
import pickle
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dali_adapters.core import Loader

pytestmark = pytest.mark.filterwarnings("ignore:there are too few", "ignore:last_batch=.drop")

FIXTURE = Path(__file__).with_name("states_v1.json")
SHAPES = st.tuples(st.integers(1, 7), st.integers(1, 4))


def real(steps):
    """The samples in steps, each of which holds every rank's batch."""
    return [i for step in steps for batch, info in step for i in batch[info.mask].tolist()]


@settings(max_examples=200)
@given(
    length=st.integers(1, 50),
    before=SHAPES,
    after=SHAPES,
    policy=st.sampled_from(["partial", "drop", "pad"]),
    stream=st.booleans(),
    epoch=st.integers(0, 2),
    data=st.data(),
)
def test_a_run_continues_at_any_batch_size_and_rank_count(
    length, before, after, policy, stream, epoch, data
):
    source = (lambda: iter(range(length))) if stream else range(length)

    def ranks(batch_size, world, last_batch=policy):
        options = {"shuffle": 6 if stream else True, "seed": 5, "with_info": True}
        return [
            Loader(
                source, batch_size=batch_size, shard=(r, world), last_batch=last_batch, **options
            )
            for r in range(world)
        ]

    def steps_of(loaders, number):
        for loader in loaders:
            loader.set_epoch(number)
        return zip(*loaders, strict=True)

    order, next_order = (real(steps_of(ranks(9, 1, "partial"), e)) for e in (epoch, epoch + 1))
    step_count = len(list(steps_of(ranks(*before), epoch)))
    stop = data.draw(st.integers(0, step_count))
    stopped = ranks(*before)
    seen = real(itertools.islice(steps_of(stopped, epoch), stop))
    states = {json.dumps(loader.state_dict()) for loader in stopped}
    assert len(states) == 1

    resumed = ranks(*after)
    for loader in resumed:
        loader.load_state_dict(json.loads(next(iter(states))))
    expected = next_order if 0 < stop == step_count else order[len(seen) :]
    if policy == "drop":
        expected = expected[: len(expected) - len(expected) % (after[0] * after[1])]
    assert real(zip(*resumed, strict=True)) == expected


@pytest.mark.parametrize("policy", ["partial", "drop", "pad"])
@pytest.mark.parametrize("rank", [0, 2])
def test_a_run_of_the_same_shape_continues_with_the_very_same_batches(policy, rank):
    def make():
        return Loader(range(25), batch_size=4, shuffle=True, shard=(rank, 3), last_batch=policy)

    loader, batches, states = make(), [], []
    for _ in range(3):
        for batch in loader:
            batches.append(batch.tolist())
            states.append(loader.state_dict())
    for done, state in enumerate(states, 1):
        resumed = make()
        resumed.load_state_dict(state)
        following = [batch.tolist() for _ in range(3) for batch in resumed]
        assert following[: len(batches) - done] == batches[done:]


def test_resuming_reads_no_earlier_sample():
    read = []
    loader = Loader(range(20), read=lambda i: read.append(i) or i, batch_size=4)
    loader.load_state_dict({**loader.state_dict(), "position": 12})
    list(loader)
    assert sorted(read) == list(range(12, 20))


def test_setting_the_resumed_epoch_keeps_the_position():
    loader = Loader(range(10), batch_size=4)
    state = {**loader.state_dict(), "epoch": 3, "position": 8}
    loader.load_state_dict(state)
    assert loader.state_dict() == state
    loader.set_epoch(3)
    assert (len(loader), loader.remaining()) == (3, 1)
    assert [batch.tolist() for batch in loader] == [[8, 9]]
    loader.load_state_dict(state)
    loader.set_epoch(4)
    assert len(list(loader)) == 3


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
@pytest.mark.parametrize("taken", [1, 3])
def test_a_copy_goes_on_with_the_batch_that_would_have_come_next(clone, taken):
    loader = Loader(range(10), batch_size=4, shuffle=True)
    batches = iter(loader)
    list(itertools.islice(batches, taken))
    twin = clone(loader)
    assert twin.state_dict() == loader.state_dict()
    rest = [batch.tolist() for batch in (batches if taken < 3 else loader)]
    assert [batch.tolist() for batch in twin] == rest
    for _ in loader:
        break
    twin = clone(loader)
    assert twin.state_dict() == loader.state_dict()
    assert [batch.tolist() for batch in twin] == [batch.tolist() for batch in loader]


def test_a_copy_that_would_lose_what_was_read_from_an_iterator_is_refused():
    loader = Loader(iter(range(100)), batch_size=2)
    assert len(list(copy.deepcopy(loader))) == 50
    next(iter(loader))
    with pytest.raises(TypeError, match="range_iterator, so a copy would lose samples"):
        copy.deepcopy(loader)


def test_a_loader_of_dataclasses_unpickles_in_another_process(run_script, tmp_path):
    program = f"""
        import dataclasses, pathlib, pickle
        import numpy as np
        from dali_adapters.core import Loader, columns

        @dataclasses.dataclass
        class Row:
            x: int

        file = pathlib.Path({str(tmp_path / "loader.pkl")!r})
        if file.exists():
            print([batch.x.tolist() for batch in pickle.loads(file.read_bytes())])
        else:
            loader = Loader(columns(Row(np.arange(4))), batch_size=2)
            for batch in loader:
                file.write_bytes(pickle.dumps(loader))
                break
    """
    assert [run_script(program).stdout for _ in range(2)] == ["", "[[2, 3]]\n"]


class Random:
    def __iter__(self):
        return iter(range(8))


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"source": Random()}, ["stream", "must repeat", "tar_shards"]),
        ({"source": range(8), "sampler": Random()}, ["Random", "must repeat"]),
        ({"source": range(8), "sampler": list(range(8))}, []),
        ({"source": range(8), "shuffle": True}, []),
    ],
)
def test_resuming_what_is_replayed_logs_that_it_must_repeat(caplog, options, said):
    loader = Loader(**options, batch_size=2)
    loader.load_state_dict(loader.state_dict())
    assert not caplog.messages
    loader.load_state_dict({**loader.state_dict(), "position": 4})
    assert len(caplog.messages) == bool(said)
    assert all(words in caplog.text for words in said)


def test_a_pickled_loader_goes_on_with_the_next_epoch():
    loader = Loader(range(10), batch_size=10, shuffle=True)
    list(loader)
    twin = pickle.loads(pickle.dumps(loader))
    assert next(iter(twin)).tolist() == next(iter(loader)).tolist()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seed": 8}, "seed 8, but this loader has 3"),
        ({"length": 11}, "source length 11, but this loader has 10"),
        ({"shuffle": 1}, "shuffle 1, but this loader has True"),
        ({"sampler_ranks": 1}, "sampler.* 1, but this loader has None"),
        ({"version": 3}, "version 3, but this release reads up to version 2"),
        ({"position": 10}, "position is 10, but the source has 10"),
        ({"epoch": -1}, r"\(-1, 0\)"),
    ],
)
def test_a_state_of_another_order_is_refused_with_both_values(change, message):
    loader = Loader(range(10), batch_size=4, shuffle=True, seed=3)
    with pytest.raises(ValueError, match=message):
        loader.load_state_dict({**loader.state_dict(), **change})


def test_something_that_is_no_state_is_refused():
    loader = Loader(range(10), batch_size=4)
    with pytest.raises(ValueError, match="lacks version, epoch"):
        loader.load_state_dict({"model": 1})
    with pytest.raises(TypeError, match="not a str"):
        loader.load_state_dict("state.json")


def test_a_stream_that_ends_before_the_state_is_an_error():
    loader = Loader(lambda: iter(range(5)), batch_size=2)
    loader.load_state_dict({**loader.state_dict(), "position": 8})
    with pytest.raises(ValueError, match="after sample 8 of epoch 0, but this epoch has only 5"):
        list(loader)


@pytest.mark.parametrize("hash_seed", ["1", "2"])
def test_version_1_states_give_the_samples_that_they_stood_for(run_script, hash_seed):
    program = f"""
        import itertools, json, pathlib
        from dali_adapters.core import Loader

        for case in json.loads(pathlib.Path({str(FIXTURE)!r}).read_text()):
            state = case["state"]
            source = range(state["length"]) if state["length"] else lambda: iter(range(100))
            loader = Loader(source, batch_size=1, seed=state["seed"], shuffle=state["shuffle"])
            loader.load_state_dict(state)
            epochs = itertools.chain(loader, loader)
            print([batch.item() for batch in itertools.islice(epochs, len(case["then"]))])
    """
    result = run_script(program, env={**os.environ, "PYTHONHASHSEED": hash_seed})
    expected = [str(case["then"]) for case in json.loads(FIXTURE.read_text())]
    assert result.stdout.splitlines() == expected, result.stderr
