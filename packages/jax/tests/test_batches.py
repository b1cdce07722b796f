"""Batches of varying size, `Pad` and `ragged`, with and without a sharding."""

import jax
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from dali_adapters.core import Pad, split
from dali_adapters.jax import Loader, _layout

ROWS = NamedSharding(Mesh(np.array(jax.devices("cpu")[:2]), ("data",)), PartitionSpec("data"))
SAMPLES = [{"x": np.full((n % 3 + 1, 2), n)} for n in range(8)]


def test_batches_that_divide_among_the_devices_are_placed():
    source, _ = split(SAMPLES, [6, 2])
    pad = {"x": Pad((3, None), value=-1)}
    batches = list(Loader(source, batches=[[0, 1], [2, 3, 4, 5]], pad=pad, sharding=ROWS))
    assert [batch["x"].values.shape for batch in batches] == [(2, 3, 2), (4, 3, 2)]
    assert {array.sharding for array in jax.tree.leaves(batches)} == {ROWS}
    rows = np.concatenate([batch["x"].values for batch in batches])
    assert [row[row >= 0].tolist() for row in rows] == [s["x"].ravel().tolist() for s in source]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batches": [[0, 3, 6]]}, "`batches` whose sizes divide among the devices"),
        ({"batch_size": 2, "ragged": ["x"]}, 'pass pad={"x": length}'),
    ],
)
def test_what_a_sharding_cannot_place_says_what_to_pass(options, message):
    with pytest.raises(ValueError, match=message):
        list(Loader(SAMPLES, sharding=ROWS, **options))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batches": [[0, 1]]}, "pass `batch_size`, with `sampler`"),
        ({"batch_size": 2, "pad": {"x": Pad(value=1)}}, "give it a fixed length"),
        ({"batch_size": 2, "pad": {"x": (3, None)}}, "give it a fixed length"),
    ],
)
def test_a_global_array_refuses_shapes_that_vary(monkeypatch, options, message):
    def of_two_processes(layout, sharding, make=_layout.Layout.__init__):
        make(layout, sharding)
        layout.world = 2

    monkeypatch.setattr(_layout.Layout, "__init__", of_two_processes)
    with pytest.raises(ValueError, match=message):
        iter(Loader(SAMPLES, sharding=ROWS, **options))
