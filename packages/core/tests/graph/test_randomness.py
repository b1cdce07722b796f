import itertools
import random
import warnings

import numpy as np
import pytest
from nvidia.dali import fn
from nvidia.dali.auto_aug import rand_augment

from dali_adapters.core import Loader, vision


@pytest.fixture(scope="module")
def photos(picture, encode):
    return [encode(picture(seed)) for seed in range(23)]


def augment(encoded):
    image = vision.decode(encoded, 12, crop="random", flip=True)
    return {
        "image": image,
        "noisy": fn.noise.gaussian(image, stddev=20),
        "uniform": fn.random.uniform(shape=[3]),
        "normal": fn.random.normal(),
        "coin": fn.random.coin_flip(shape=[16]),
    }


def by_index(*loaders):
    return {
        index: {name: field[row].tobytes() for name, field in batch.items()}
        for batch, info in itertools.chain(*loaders)
        for row, index in enumerate(info.indices.tolist())
        if index >= 0
    }


@pytest.fixture(scope="module")
def make(photos):
    def loader(source=photos, **options):
        defaults = {"graph": augment, "batch_size": 23, "shuffle": True, "with_info": True}
        return Loader(source, **{**defaults, **options})

    return loader


@pytest.fixture(scope="module")
def epochs(make):
    loader = make()
    return [by_index(loader) for _ in range(3)]


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 1, "workers": 1},
        {"batch_size": 5, "workers": 4, "prefetch": 4},
        {"batch_size": 16, "workers": 0, "prefetch": 0},
        {"batch_size": 9, "last_batch": "pad"},
        {"batch_size": 12, "debug": True},
    ],
    ids=str,
)
def test_augmentation_does_not_depend_on_how_the_loader_runs(make, epochs, options):
    loader = make(**options)
    assert [by_index(loader) for _ in range(3)] == epochs


def test_augmentation_does_not_depend_on_an_earlier_break(make, epochs):
    loader = make(batch_size=4)
    next(iter(loader))
    assert by_index(loader) == epochs[1]


def test_two_ranks_at_batch_4_continue_on_three_at_batch_5_bit_for_bit(make, epochs):
    before = [make(batch_size=4, shard=(rank, 2)) for rank in range(2)]
    seen = by_index(*([next(iter(loader))] for loader in before))
    after = [make(batch_size=5, shard=(rank, 3)) for rank in range(3)]
    for loader in after:
        loader.load_state_dict(before[0].state_dict())
    rest = by_index(*after)
    assert (len(seen), len(rest)) == (8, 15)
    assert seen | rest == epochs[0]
    assert by_index(*after) == epochs[1]


def test_draws_differ_between_samples_epochs_and_seeds(make, epochs):
    runs = [*epochs, by_index(make(seed=1))]
    for name in ("image", "uniform"):
        assert len({sample[name] for run in runs for sample in run.values()}) > 23 * 4 - 3


def test_operators_draw_alike_only_when_given_one_seed():
    def graph(_):
        return [fn.random.uniform(seed=seed) for seed in (None, None, 1, 1, 2)]

    [draws] = Loader(range(8), graph=graph, batch_size=8)
    assert np.array_equal(draws[2], draws[3])
    assert len(np.unique(draws)) == 4 * 8


def test_a_skipped_sample_changes_no_other_samples_augmentation(make, photos, epochs):
    def fail_one(index):
        if index == 20:
            raise OSError("unreadable")
        return b"junk" if index in (3, 11) else photos[index]

    loader = make(range(23), read=fail_one, batch_size=12, max_errors=3)
    assert by_index(loader) == {i: s for i, s in epochs[0].items() if i not in (3, 11, 20)}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_conditional_augmentation_repeats_at_the_same_batch_size(make):
    def graph(encoded):
        return {"image": rand_augment.rand_augment(vision.decode(encoded, 12), n=1, m=20)}

    loader = make(graph=graph, batch_size=8)
    first, second = by_index(loader), by_index(loader)
    loader.load_state_dict({**loader.state_dict(), "epoch": 0, "position": 8})
    assert by_index(loader).items() <= first.items()
    assert first != second


def test_the_input_sets_of_one_call_draw_alike(picture):
    def graph(image):
        return fn.random_resized_crop([image, fn.copy(image)], size=8)

    [(images, masks)] = Loader([picture()] * 4, graph=graph, batch_size=4)
    assert np.array_equal(images, masks)
    assert not np.array_equal(images[0], images[1])


@pytest.mark.parametrize("workers", [0, 2])
def test_a_global_generator_in_the_graph_warns_and_dalis_own_does_not(workers):
    common = {"source": np.ones((4, 2), np.float32), "batch_size": 2, "workers": workers}
    with pytest.warns(UserWarning, match="`graph` drew.*`read` or `after`"):
        list(Loader(graph=lambda x: x * random.random(), **common))
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        list(Loader(graph=lambda x: x * fn.random.uniform(), **common))


@pytest.mark.parametrize("workers", [0, 2])
def test_a_python_function_warns_only_if_it_draws_from_a_global_generator(workers):
    def run(function):
        def graph(x):
            return fn.python_function(x, function=function)

        list(Loader(np.ones((4, 2)), graph=graph, batch_size=2, workers=workers))

    with pytest.warns(UserWarning, match=r"Python function in `graph` drew .*\(numpy\)"):
        run(np.random.permutation)
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        run(np.sort)
