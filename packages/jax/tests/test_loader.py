"""Batches that feel native in JAX."""

import warnings
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from nvidia.dali import fn
from nvidia.dali.tensors import TensorCPU

from dali_adapters.core import Padded, Pipeline, classify, columns, external_source, infer_stream
from dali_adapters.core.adapter import get_adapter
from dali_adapters.jax import Loader


def test_a_jitted_step_compiles_once_with_padding():
    traces = []

    @jax.jit
    def step(batch, info):
        traces.append(type(batch["words"]))
        real = jnp.where(info.mask, batch["words"].values.sum(1) + batch["words"].lengths, 0)
        return real.sum() + 1000 * info.epoch

    samples = [{"words": [2] * (row % 5)} for row in range(10)]
    options = {"last_batch": "pad", "pad": {"words": 4}, "with_info": True, "shuffle": True}
    with Loader(samples, batch_size=4, **options) as loader:
        assert [sum(int(step(*each)) for each in loader) for _ in range(2)] == [60, 3060]
    assert traces == [Padded]


def test_a_dataclass_batch_passes_through_jit_even_in_after():
    @dataclass(frozen=True, slots=True)
    class Target:
        label: int

        def __post_init__(self):
            assert isinstance(self.label, int)

    @dataclass
    class Sample:
        x: float
        targets: dict

    samples = [Sample(row / 2, {"first": Target(row)}) for row in range(3)]
    double = jax.jit(lambda batch: jax.tree.map(lambda leaf: 2 * leaf, batch))
    [batch] = Loader(samples, batch_size=3, after=double)
    assert (type(batch), type(batch.targets["first"])) == (Sample, Target)
    assert (batch.x.tolist(), batch.targets["first"].label.tolist()) == ([0, 1, 2], [0, 2, 4])


def test_a_dataclass_that_the_user_registered_keeps_its_registration():
    @jax.tree_util.register_dataclass
    @dataclass
    class Sample:
        x: int
        name: str = field(metadata={"static": True})

    [batch] = Loader([Sample(1, "a"), Sample(2, "b")], batch_size=2)
    assert [leaf.tolist() for leaf in jax.tree.leaves(batch)] == [[1, 2]]


@pytest.mark.parametrize("graph", [None, lambda row: row * 1], ids=["collated", "from DALI"])
def test_batches_can_be_donated(graph):
    rows = np.arange(12 * 20_000, dtype=np.float32).reshape(12, -1)
    step = jax.jit(lambda batch: batch + 1, donate_argnums=0)
    results = []
    with warnings.catch_warnings(), Loader(columns(rows), batch_size=2, graph=graph) as loader:
        warnings.simplefilter("error")
        for batch in [*loader, *loader]:
            results.append(step(batch))
            assert batch.is_deleted()
    np.testing.assert_array_equal(np.concatenate(results), np.tile(rows + 1, (2, 1)))


@pytest.mark.parametrize(
    "options",
    [{}, {"pad": {"id": 2}}, {"graph": lambda sample: {"id": fn.copy(sample["id"])}}],
    ids=["dense", "padded", "from DALI"],
)
def test_an_integer_that_does_not_fit_is_an_error_that_names_the_field(options):
    with pytest.raises(ValueError, match=r'field "id".*1099511627781.*int32.*jax_enable_x64'):
        list(Loader([{"id": [1]}, {"id": [2**40 + 5]}], batch_size=2, **options))


def test_a_dlpack_import_is_checked_for_overflow_too():
    adapter = get_adapter("jax")
    fits = adapter.from_dlpack(TensorCPU(np.array([-7, 2**31 - 1])))
    assert (fits.dtype, fits.tolist()) == (np.int32, [-7, 2**31 - 1])
    with pytest.raises(ValueError, match="8589934597 does not fit int32"):
        adapter.from_dlpack(TensorCPU(np.array([2**33 + 5])))


def test_a_batch_can_meet_arguments_on_any_device():
    [batch] = Loader(range(3), batch_size=3, device="cpu")
    elsewhere = jax.device_put(10, jax.devices("cpu")[2])
    assert (batch + elsewhere).tolist() == [10, 11, 12]


def test_bfloat16_and_sharded_arrays_are_sample_fields():
    mesh = jax.sharding.Mesh(np.array(jax.devices("cpu")), ("x",))
    spread = jax.device_put(np.arange(4), jax.NamedSharding(mesh, jax.sharding.PartitionSpec("x")))
    [(halves, wholes)] = Loader([(jnp.array([1.5], jnp.bfloat16), spread)] * 2, batch_size=2)
    assert (halves.dtype, halves.tolist()) == (jnp.bfloat16, [[1.5], [1.5]])
    assert wholes.tolist() == [[0, 1, 2, 3]] * 2


def test_a_donated_array_in_a_sample_is_named():
    gone = jnp.ones(2)
    gone.delete()
    with pytest.raises(ValueError, match=r'field "x" of sample 0.*donated'):
        list(Loader([{"x": gone}], batch_size=1))


@pytest.mark.parametrize("form", [lambda batch: batch, list], ids=["batch", "samples"])
def test_jax_arrays_can_be_fed_to_a_pipeline(form):
    batch = jax.device_put(np.arange(6.0).reshape(3, 2), jax.devices("cpu")[1])
    assert (classify(batch).framework, infer_stream(batch)) == ("jax", None)
    with Pipeline(3, 1, None) as pipeline:
        pipeline.set_outputs(external_source(name="x") + 1)
    pipeline.feed_input("x", form(batch))
    assert pipeline.run()[0].as_array().tolist() == [[1, 2], [3, 4], [5, 6]]
