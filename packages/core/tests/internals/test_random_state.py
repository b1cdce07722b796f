"""The hidden `_random_state` argument."""

import numpy as np
import pytest
from nvidia.dali import fn
from nvidia.dali.ops import _registry

from dali_adapters.core._dali import internals

DRAWS = {
    "uniform": lambda x, **state: fn.random.uniform(shape=3, **state),
    "normal": lambda x, **state: fn.random.normal(shape=3, **state),
    "coin_flip": lambda x, **state: fn.random.coin_flip(shape=32, **state),
    "noise": lambda x, **state: fn.noise.gaussian(x, **state),
    "crop": lambda x, **state: fn.random_resized_crop(x, size=4, **state),
}


IMAGE = np.arange(16 * 16, dtype=np.uint8).reshape(16, 16, 1)


@pytest.fixture
def draw(built, first):
    def run(operator, rows, position=0, key=9, rest=0, **options):
        """Seven uint32 words: a 64-bit key, counter and sequence, and a phase."""
        state = np.full((rows, 7), rest, np.uint32)
        state[0] = np.array(
            [key, 0, position * internals.operators.RANDOM_SEQUENCE_STRIDE, 0], "<u8"
        ).view("<u4")[:7]

        def graph():
            images = fn.external_source(lambda: [IMAGE] * rows, layout="HWC")
            return operator(images, _random_state=fn.external_source(lambda: state))

        return first(built(graph, rows, **options))

    return run


@pytest.mark.parametrize("operator", DRAWS.values(), ids=DRAWS)
def test_a_sample_draws_by_the_key_and_its_position_alone(operator, draw):
    whole = draw(operator, 5, seed=1)
    assert whole == draw(operator, 2, seed=2) + draw(operator, 3, position=2, threads=2)
    assert whole[0] != whole[1]
    assert whole != draw(operator, 5, key=9 + 2**32)


def test_only_the_state_of_sample_0_is_read(draw):
    assert draw(DRAWS["uniform"], 3) == draw(DRAWS["uniform"], 3, rest=77)


def test_the_sequence_has_64_bits(draw):
    far = 2**32 // internals.operators.RANDOM_SEQUENCE_STRIDE
    uniform = DRAWS["uniform"]
    assert draw(uniform, 3, position=far)[2] == draw(uniform, 1, position=far + 2)[0]


def test_operators_with_one_key_draw_the_same_numbers(draw):
    def two(x, **state):
        return fn.random.uniform(**state) - fn.random.uniform(seed=1, **state)

    assert draw(two, 2) == [0, 0]


def test_every_random_operator_takes_a_state_and_no_reader_does():
    schemas = list(map(internals.operators.schema_named, _registry._all_registered_ops()))
    seeded = [schema for schema in schemas if schema and schema.HasRandomSeedArg()]
    assert sum(schema.HasRandomStateArg() for schema in seeded) >= 23
    for schema in seeded:
        assert schema.HasRandomStateArg() != ("reader" in schema.Name().lower())
