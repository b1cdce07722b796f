"""Batches that feel native in MXNet, and MXNet's arrays as input."""

import subprocess
import sys

import mxnet as mx
import numpy as np
import pytest
from nvidia.dali import fn
from PIL import Image

from dali_adapters import core
from dali_adapters.core import Pipeline, columns, convert, external_source, image_folder, vision
from dali_adapters.mxnet import Loader


def test_the_import_leaves_numpy_as_it_was_and_the_exit_is_clean():
    script = """
import numpy as np
from dali_adapters.core import Loader
batch = next(iter(Loader([np.ones((300, 300))] * 8, batch_size=1, framework="mxnet")))[0]
assert "bool" not in vars(np)
import mxnet as mx
pending = [mx.nd.dot(batch, batch) for _ in range(20)]
del batch
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_images_are_bit_identical_to_numpys(tmp_path):
    (tmp_path / "noise").mkdir()
    for number, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (7, 40, 50, 3))):
        Image.fromarray(pixels.astype(np.uint8)).save(tmp_path / "noise" / f"{number}.jpg")

    def graph(sample):
        image = vision.decode(sample["image"], 16, crop="random", flip=True)
        return fn.brightness(image, brightness=fn.random.uniform(range=(0.5, 1.5)))

    options = {"graph": graph, "batch_size": 3, "shuffle": True, "seed": 4}
    ours, plain = (kind(image_folder(tmp_path), **options) for kind in (Loader, core.Loader))
    for _ in range(2):
        images = np.concatenate([batch.asnumpy() for batch in ours])
        np.testing.assert_array_equal(images, np.concatenate(list(plain)), strict=True)


def test_memory_is_not_reused_while_queued_operators_read_it():
    rows = np.arange(30, dtype=np.float32)[:, None, None] * np.ones((200, 200), np.float32)
    slow, totals = mx.nd.ones((200, 200)), []
    for batch in Loader(columns(rows), batch_size=1):
        for _ in range(5):
            slow = mx.nd.dot(slow, slow) / 200
        totals.append((batch[0] * slow).max())
    assert [total.asscalar() for total in totals] == list(range(30))


def test_in_numpy_mode_gluon_gets_its_own_kind_of_array():
    mx.npx.set_np()
    try:
        [batch] = Loader([np.ones(3, np.float32)] * 2, batch_size=2)
        layer = mx.gluon.nn.Dense(1, weight_initializer="ones")
        layer.initialize()
        assert layer(batch).asnumpy().tolist() == [[3], [3]]
    finally:
        mx.npx.reset_np()


def convolved():
    """oneDNN leaves the result of a convolution in a blocked layout."""
    images, weights = (
        mx.nd.random.normal(shape=(2, 16, 5, 5)),
        mx.nd.random.normal(shape=(32, 16, 1, 1)),
    )
    return mx.nd.Convolution(images, weights, kernel=(1, 1), num_filter=32, no_bias=True)


@pytest.mark.parametrize(
    "make",
    [
        lambda: mx.nd.arange(12).reshape(4, 3)[1:3],
        lambda: mx.nd.array([[0, 1], [2, 0]]).tostype("csr"),
        lambda: mx.nd.array([True, False], dtype=bool),
        lambda: mx.np.arange(3),
        lambda: mx.nd.array(np.zeros((0, 4))),
        convolved,
        lambda: convolved()[1],
    ],
    ids=["slice", "sparse", "bool", "numpy mode", "empty", "oneDNN", "oneDNN slice"],
)
def test_any_mxnet_array_is_a_sample_field(make):
    mx.random.seed(0)
    [batch] = core.Loader([{"x": make()}], batch_size=1)
    mx.random.seed(0)
    np.testing.assert_array_equal(batch["x"][0], make().asnumpy(), strict=True)


@pytest.mark.parametrize("form", [lambda batch: batch, list], ids=["batch", "samples"])
def test_mxnet_arrays_can_be_fed_to_a_pipeline(form):
    with Pipeline(3, 1, None) as pipeline:
        pipeline.set_outputs(external_source(name="x") + 1)
    pipeline.feed_input("x", form(mx.nd.arange(6).reshape(3, 2) * 2))
    assert pipeline.run()[0].as_array().tolist() == [[1, 3], [5, 7], [9, 11]]


def test_convert_shares_memory_both_ways_when_asked():
    original = np.zeros(4, np.float32)
    shared = convert(original, "mxnet", copy=False)
    shared += 1
    back = convert(shared, "numpy", copy=False)
    assert (original.tolist(), back.ctypes.data) == ([1] * 4, original.ctypes.data)
    with pytest.raises(ValueError, match="from int16 into int32"):
        convert(np.zeros(4, np.int16), "mxnet", copy=False)
    with pytest.raises(ValueError, match="only a copy"):
        convert(mx.nd.ones((2, 2)).tostype("csr"), "numpy", copy=False)
