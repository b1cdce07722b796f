"""Combined sources, batches of varying size, `Pad` and `ragged` in a dataset."""

import numpy as np
import pytest
import tensorflow as tf

from dali_adapters import core
from dali_adapters.core import Pad, buckets, mix
from dali_adapters.tf import Loader

# The samples from which the spec is inferred all have one shape.
LENGTHS = [3] * 70 + [1, 5, 9, 2] * 5
SAMPLES = [{"x": np.full((n, n, 2), n, np.int32), "y": np.arange(n)} for n in LENGTHS]


@pytest.mark.parametrize("last_batch", ["partial", "drop", "pad"])
def test_a_dataset_has_the_batches_of_each_epoch(last_batch):
    options = {
        "batches": buckets(LENGTHS, max_tokens=48),
        "pad": {"x": Pad((None, None), value=-1), "y": Pad(9, value=-100)},
        "last_batch": last_batch,
    }
    dataset, plain = Loader(SAMPLES, **options).dataset(), core.Loader(SAMPLES, **options)
    assert dataset.element_spec["x"].values.shape.as_list() == [None, None, None, 2]
    assert dataset.element_spec["y"].values.shape.as_list() == [None, 9]
    assert dataset.cardinality() == len(plain)
    for _ in range(2):
        for batch, wanted in zip(dataset, plain, strict=True):
            tf.nest.map_structure(np.testing.assert_array_equal, batch, wanted)


@pytest.mark.parametrize("with_info", [False, True])
def test_a_ragged_field_is_ragged_though_its_first_samples_agree(with_info):
    rows = [{"y": sample["y"]} for sample in SAMPLES]
    loader = Loader(rows, batch_size=8, ragged=["y"], with_info=with_info)
    fields = [(batch[0] if with_info else batch)["y"] for batch in loader.dataset()]
    assert all(isinstance(field, tf.RaggedTensor) for field in fields)
    assert [n for field in fields for n in field.row_lengths().numpy()] == LENGTHS


def test_it_stays_so_wherever_after_moves_it_unless_that_makes_it_dense():
    def after(batch):
        return batch["y"], tf.stack([row[:1] for row in batch["y"]])

    rows = [{"y": sample["y"]} for sample in SAMPLES]
    dataset = Loader(rows, batch_size=8, ragged=["y"], after=after).dataset()
    assert isinstance(dataset.element_spec[1], tf.TensorSpec)
    assert [n for field, _ in dataset for n in field.row_lengths().numpy()] == LENGTHS


def test_a_nested_field_is_padded_as_its_own_name_says():
    rows = [{"y": sample["x"], "inner": {"y": sample["y"]}} for sample in SAMPLES]
    dataset = Loader(rows, batch_size=90, pad={"y": (None, None), "inner.y": None}).dataset()
    [batch] = dataset
    assert (batch["y"].values.shape, batch["inner"]["y"].values.shape) == ((90, 9, 9, 2), (90, 9))


def test_each_pass_over_a_mix_is_its_next_epoch():
    source = mix([range(20), range(20, 23)], [2, 1], length=9)
    dataset = Loader(source, batch_size=9).dataset()
    passes = [batch.numpy().tolist() for _ in range(3) for batch in dataset]
    assert passes == [list(source.at_epoch(epoch)) for epoch in range(3)]
