"""A loader's `sharding`, over four CPU devices in one process."""

import jax
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding, SingleDeviceSharding
from jax.sharding import PartitionSpec as P

from dali_adapters.core import columns
from dali_adapters.core.adapter import get_adapter
from dali_adapters.jax import Loader

DEVICES = np.array(jax.devices("cpu"))
MESH = Mesh(DEVICES.reshape(2, 2), ("data", "model"))
ROWS = NamedSharding(MESH, P("data"))
X = np.arange(32, dtype=np.float32).reshape(8, 4)


@pytest.mark.parametrize(
    "sharding",
    [
        NamedSharding(Mesh(DEVICES[:2], ("data",)), P("data")),
        NamedSharding(Mesh(DEVICES[::-1], ("data",)), P("data")),
        NamedSharding(MESH, P(("model", "data"))),
        NamedSharding(MESH, P("data", "model")),
        NamedSharding(MESH, P(None, "model")),
        NamedSharding(MESH, P()),
        SingleDeviceSharding(DEVICES[3]),
    ],
    ids=["two", "reversed", "both axes", "two dimensions", "columns", "replicated", "one device"],
)
@pytest.mark.parametrize(
    ("source", "graph"),
    [(list(X), None), (columns(X), None), (lambda: iter(X), None), (X, lambda row: row * 1)],
    ids=["list", "columns", "stream", "graph"],
)
def test_any_source_is_placed_with_the_sharding(sharding, source, graph):
    batches = list(Loader(source, batch_size=4, graph=graph, sharding=sharding))
    assert [batch.sharding for batch in batches] == [sharding] * 2
    for batch, rows in zip(batches, (X[:4], X[4:]), strict=True):
        for shard in batch.addressable_shards:
            np.testing.assert_array_equal(shard.data, rows[shard.index])


def test_every_array_is_placed_before_after_with_the_axes_that_it_has():
    samples = [{"x": X[row], "words": [row] * row, "name": str(row)} for row in range(3)]
    options = {"pad": {"words": 2}, "last_batch": "pad", "with_info": True}
    both = NamedSharding(MESH, P("data", "model"))
    seen = []
    list(Loader(samples, batch_size=4, sharding=both, after=seen.append, **options))
    [(batch, info)] = seen
    assert batch["x"].sharding == batch["words"].values.sharding == both
    assert batch["words"].lengths.sharding == info.mask.sharding == info.indices.sharding == ROWS
    assert (batch["name"][:3], info.indices.tolist()) == (["0", "1", "2"], [0, 1, 2, -1])


def test_the_result_of_collate_is_placed():
    def collate(rows):
        return [np.stack(rows), np.float32(len(rows))]

    [(rows, count)] = Loader(X, batch_size=8, collate=collate, sharding=ROWS)
    assert (rows.sharding, rows.tolist()) == (ROWS, X.tolist())
    assert (count.is_fully_replicated, count.tolist()) == (True, 8)


def test_a_short_last_batch_that_splits_evenly_is_placed():
    batches = list(Loader(range(6), batch_size=4, sharding=ROWS))
    assert [(b.tolist(), b.sharding) for b in batches] == [([0, 1, 2, 3], ROWS), ([4, 5], ROWS)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 3}, "batch_size is 3.*multiple of 2"),
        ({"batch_size": 4}, 'last step has 3 of the 7 samples.*last_batch="pad"'),
        ({"batch_size": 2, "last_batch": "drop", "max_errors": 1}, 'max_errors.*last_batch="pad"'),
    ],
)
def test_what_cannot_be_split_is_refused_before_the_first_step(options, message):
    with pytest.raises(ValueError, match=message):
        iter(Loader(range(7), sharding=ROWS, **options))


def test_a_stream_whose_end_cannot_be_split_is_an_error_that_loses_nothing():
    loader = Loader(lambda: ({"id": row} for row in range(7)), batch_size=4, sharding=ROWS)
    next(epoch := iter(loader))
    state = loader.state_dict()
    with pytest.raises(ValueError, match=r'field "id" has the shape \(3,\).*last_batch="pad"'):
        next(epoch)
    assert loader.state_dict() == state


def test_a_ragged_field_is_never_split_along_its_own_axis():
    with pytest.raises(ValueError, match=r'field "boxes" differ in shape.*pad='):
        list(Loader([{"boxes": X[:2]}, {"boxes": X[:4]}], batch_size=2, sharding=ROWS))


def test_a_sharded_integer_that_does_not_fit_is_an_error():
    with pytest.raises(ValueError, match=r'field "id".*does not fit int32'):
        list(Loader([{"id": 2**40 + 5}] * 2, batch_size=2, sharding=ROWS))


def test_a_partition_spec_alone_is_refused():
    with pytest.raises(TypeError, match="NamedSharding"):
        Loader(range(4), batch_size=2, sharding=P("data"))


def test_a_batch_that_comes_by_dlpack_meets_parameters_that_span_devices():
    """A GPU output of `graph` comes this way, and its label from NumPy."""
    on_the_first = jax.device_put(X, DEVICES[0])
    image = get_adapter("jax").from_dlpack(on_the_first)
    assert image.unsafe_buffer_pointer() == on_the_first.unsafe_buffer_pointer()
    label = get_adapter("jax").from_numpy(np.ones(8, np.float32))
    weights = jax.device_put(np.ones(4, np.float32), NamedSharding(MESH, P("model")))
    step = jax.jit(lambda weights, image, label: image @ weights + label)
    with pytest.raises(ValueError, match="incompatible devices"):
        step(weights, on_the_first, label)
    del on_the_first
    assert step(weights, image, label).tolist() == (X.sum(1) + 1).tolist()
