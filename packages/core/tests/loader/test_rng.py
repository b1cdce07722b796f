import random
import sys
import warnings

import cloudpickle
import numpy as np
import pytest

from dali_adapters.core import Loader

# Worker processes cannot import a test module.
cloudpickle.register_pickle_by_value(sys.modules[__name__])


def draw(item, rng):
    return rng.random()


def drawn(**options):
    loader = Loader(range(12), read=draw, with_info=True, **{"batch_size": 4, **options})
    return {
        index: value
        for batch, info in loader
        for index, value in zip(info.indices.tolist(), batch.tolist(), strict=True)
    }


def test_a_samples_generator_depends_on_the_seed_the_epoch_and_the_position_alone():
    whole = drawn()
    assert len(set(whole.values())) == 12
    assert whole == drawn(batch_size=5, workers=0) == drawn(processes=True)
    assert whole == {**drawn(shard=(0, 2)), **drawn(shard=(1, 2))}
    assert whole != drawn(seed=1)
    loader = Loader(range(12), read=draw, batch_size=12)
    assert not np.array_equal(list(loader), list(loader))


def test_after_has_a_generator_of_its_own_which_a_resume_repeats():
    first, second = (
        Loader(range(12), read=draw, after=lambda x, *, rng: (x[0], rng.random()), batch_size=4)
        for _ in range(2)
    )
    batches = iter(first)
    next(batches)
    second.load_state_dict(first.state_dict())
    rest = list(batches)
    assert list(second) == rest
    assert len({number for pair in rest for number in pair}) == 4


@pytest.mark.parametrize("read", [lambda item, rng=None: rng is None, lambda rng: rng == 0])
def test_an_optional_or_a_first_parameter_gets_no_generator(read):
    assert next(iter(Loader(range(1), read=read, batch_size=1))).tolist() == [True]


def warnings_of(loader, step=lambda: None):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            for _ in loader:
                step()
    return [str(each.message) for each in caught]


@pytest.mark.parametrize(("name", "use"), [("Python", random.random), ("numpy", np.random.rand)])
def test_a_global_generator_on_threads_warns_once(name, use):
    [message] = warnings_of(Loader(range(16), read=lambda _: use(), batch_size=4))
    assert f"({name})" in message
    assert "rng" in message


def shuffled(epoch):
    return (random.randrange(16) for _ in range(16))


@pytest.mark.parametrize(
    "options",
    [
        {"read": draw},
        {"read": lambda _: random.random(), "workers": 0},
        {"read": lambda _: random.random(), "processes": True},
        {"after": lambda _: random.random()},
        {"sampler": shuffled},
    ],
)
def test_draws_that_do_not_depend_on_timing_do_not_warn(options):
    assert warnings_of(Loader(range(16), batch_size=4, **options), step=random.random) == []


def test_in_processes_a_getitems_that_draws_gives_the_same_at_any_batch_size():
    class Noise:
        def __len__(self):
            return 8

        def __getitems__(self, indices):
            return [random.random() for _ in indices]

    small, large = (Loader(Noise(), batch_size=size, processes=True) for size in (2, 8))
    assert np.concatenate(list(small)).tolist() == next(iter(large)).tolist()
