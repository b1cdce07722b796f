import json
import os
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import tensorflow as tf

from dali_adapters import core
from dali_adapters.core.adapter import get_adapter
from dali_adapters.tf import Loader

ROWS = np.arange(12, dtype=np.float32).reshape(3, 4)


@pytest.mark.parametrize("make", [tf.constant, tf.Variable])
def test_tensors_and_variables_are_sample_fields(make):
    [batch] = core.Loader([{"x": make(row), "n": make(row[0])} for row in ROWS], batch_size=3)
    np.testing.assert_array_equal(batch["x"], ROWS, strict=True)
    np.testing.assert_array_equal(batch["n"], ROWS[:, 0], strict=True)


def test_a_tf_dataset_is_a_source():
    source = tf.data.Dataset.from_tensor_slices({"x": ROWS, "name": ["a", "b", "c"]})
    first, last = Loader(source, batch_size=2).dataset()
    np.testing.assert_array_equal(tf.concat([first["x"], last["x"]], 0), ROWS)
    assert first["name"].numpy().tolist() == [b"a", b"b"]


@pytest.mark.parametrize(
    "data",
    [
        lambda: tf.constant(ROWS),
        lambda: tf.Variable(ROWS),
        lambda: tf.unstack(ROWS),
        lambda: tf.experimental.dlpack.to_dlpack(tf.constant(ROWS)),
    ],
    ids=["tensor", "variable", "list", "capsule"],
)
def test_tensors_can_be_fed_to_a_pipeline(data):
    with core.Pipeline(batch_size=3, num_threads=1) as pipeline:
        pipeline.set_outputs(core.external_source(name="x") + 1)
    pipeline.feed_input("x", data())
    np.testing.assert_array_equal(pipeline.run()[0].as_array(), ROWS + 1)


def test_a_cpu_tensor_is_classified_and_needs_no_stream():
    assert core.classify(tf.constant(ROWS)) == core.ArrayInfo("tf", "cpu")
    assert core.infer_stream(tf.constant(ROWS), 7) is None


def test_bfloat16_is_kept():
    [batch] = Loader([tf.constant([1.5, 2], tf.bfloat16)], batch_size=1)
    assert batch.dtype == tf.bfloat16
    np.testing.assert_array_equal(batch, np.array([[1.5, 2]], ml_dtypes.bfloat16))


@pytest.mark.parametrize("offset", range(0, 16, 4))
def test_kernels_run_on_memory_of_any_alignment(offset):
    array = np.ones(1000, np.float32)[offset : offset + 512]
    assert float(tf.reduce_sum(get_adapter("tf").from_numpy(array) * 2)) == 1024


def test_text_keeps_its_bytes():
    rows = ["né", b"a\0\0", Path("x/y"), os.fsdecode(b"\xff.jpg"), ""]
    loader = Loader(rows, batch_size=5)
    for [batch] in (loader, loader.dataset()):
        assert batch.numpy().tolist() == ["né".encode(), b"a\0\0", b"x/y", b"\xff.jpg", b""]


def test_a_loader_is_not_frozen_into_a_graph():
    loader = Loader(range(4), batch_size=2)
    with pytest.raises(TypeError, match=r"iterate over loader.dataset\(\)"):
        tf.function(lambda: next(iter(loader)), autograph=False)()


CLUSTER = {"chief": ["127.0.0.1:1"], "worker": ["127.0.0.1:2", "127.0.0.1:3"]}


@pytest.mark.parametrize(
    ("cluster", "job", "task", "shard", "expected"),
    [
        (CLUSTER, "chief", 0, None, [0, 1]),
        (CLUSTER, "worker", 1, None, [4, 5]),
        (CLUSTER, "worker", 1, (0, 1), [0, 1, 2, 3, 4, 5]),
        (CLUSTER, "evaluator", 0, None, [0, 1, 2, 3, 4, 5]),
        ({**CLUSTER, "ps": ["127.0.0.1:4"]}, "chief", 0, None, [0, 1, 2, 3, 4, 5]),
    ],
)
def test_the_shard_follows_tf_config(monkeypatch, cluster, job, task, shard, expected):
    loader = Loader(range(6), batch_size=2, shard=shard)
    config = {"cluster": cluster, "task": {"type": job, "index": task}}
    monkeypatch.setenv("TF_CONFIG", json.dumps(config))
    assert np.concatenate(list(loader)).tolist() == expected


def test_the_gpu_is_the_first_that_tensorflow_sees(monkeypatch):
    visible = [tf.config.PhysicalDevice(f"/physical_device:GPU:{n}", "GPU") for n in (2, 3)]
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: visible)
    monkeypatch.setattr(tf.config, "get_logical_device_configuration", lambda device: None)
    assert get_adapter("tf").current_gpu() == 2
    with pytest.raises(ValueError, match=r"sees the GPUs \[2, 3\], but not 0"):
        get_adapter("tf").from_numpy(ROWS.copy(), 0)


@pytest.mark.gpu
@pytest.mark.skipif(not tf.config.list_physical_devices("GPU"), reason="needs a GPU")
def test_gpu_batches_arrive_on_the_gpu_and_are_never_overwritten():
    rows = [np.full(1024, row, np.float32) for row in range(16)]
    loader = Loader(rows, batch_size=2, graph=lambda row: row.gpu() + 1, device="cuda")
    batches = list(loader)
    assert all("GPU" in batch.device for batch in batches)
    for found in (batches, list(loader.dataset())):
        np.testing.assert_array_equal(np.concatenate(found), np.stack(rows) + 1)
