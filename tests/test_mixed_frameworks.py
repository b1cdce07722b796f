"""NumPy, torch, JAX and TensorFlow in one process. MXNet needs an environment of its own."""

import itertools
import json
import re
import runpy
from pathlib import Path

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
import tensorflow as tf
import torch
from nvidia.dali import fn
from PIL import Image

import dali_adapters.jax
import dali_adapters.tf
import dali_adapters.torch
from dali_adapters import core
from dali_adapters.core import convert, image_folder, vision

LOADERS = {
    "numpy": core.Loader,
    "torch": dali_adapters.torch.Loader,
    "jax": dali_adapters.jax.Loader,
    "tf": dali_adapters.tf.Loader,
}
TYPES = {"numpy": np.ndarray, "torch": torch.Tensor, "jax": jax.Array, "tf": tf.Tensor}
MAKE = {"numpy": np.array, "torch": torch.tensor, "jax": jnp.array, "tf": tf.constant}
PAIRS = list(itertools.product(LOADERS, repeat=2))
X = np.arange(24, dtype=np.float32).reshape(4, 6)


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    root = tmp_path_factory.mktemp("photos")
    for number, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (11, 40, 50, 3))):
        (folder := root / "ab"[number % 2]).mkdir(exist_ok=True)
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{number}.jpg")
    return image_folder(root)


def augment(sample):
    image = vision.decode(sample["image"], 16, crop="random", flip=True)
    image = fn.brightness(image, brightness=fn.random.uniform(range=(0.5, 1.5)))
    return {"image": image / 255, "label": sample["label"]}


def load(framework, source, **options):
    return LOADERS[framework](source, device="cpu", **options)


def images(batches):
    return np.concatenate([np.asarray(batch["image"]) for batch in batches]).tobytes()


def address(array):
    return np.from_dlpack(array).ctypes.data


@pytest.mark.parametrize("framework", ["torch", "jax", "tf"])
def test_one_source_graph_and_seed_give_bit_identical_images(photos, framework):
    options = {"graph": augment, "batch_size": 4, "shuffle": True, "seed": 9}
    with load("numpy", photos, **options) as plain, load(framework, photos, **options) as native:
        wanted, epochs = [images(plain), images(plain)], [list(native), list(native)]
    assert isinstance(epochs[0][0]["image"], TYPES[framework])
    assert list(map(images, epochs)) == wanted
    assert wanted[0] != wanted[1]


@pytest.mark.parametrize(("first", "second"), [("torch", "jax"), ("jax", "tf"), ("tf", "torch")])
def test_a_state_resumes_under_another_framework(photos, first, second):
    options = {"graph": augment, "shuffle": True, "seed": 9}
    with load("numpy", photos, batch_size=11, **options) as unbroken:
        wanted = images([*unbroken, *unbroken])
    with load(first, photos, batch_size=2, **options) as loader:
        before = list(itertools.islice(loader, 2))
        state = json.dumps(loader.state_dict())
    with load(second, photos, batch_size=3, **options) as loader:
        loader.load_state_dict(json.loads(state))
        assert images([*before, *loader, *loader]) == wanted


@pytest.mark.parametrize("framework", LOADERS)
@pytest.mark.parametrize("graph", [None, lambda sample: {k: v * 1 for k, v in sample.items()}])
def test_every_frameworks_arrays_are_sample_fields(framework, graph):
    makers = list(MAKE.values())
    samples = [
        {name: make(row) for name, make in MAKE.items()} | {"mixed": makers[number](row)}
        for number, row in enumerate(X)
    ]
    [batch] = load(framework, samples, batch_size=4, graph=graph)
    assert list(batch) == [*MAKE, "mixed"]
    for field in batch.values():
        assert isinstance(field, TYPES[framework])
        np.testing.assert_array_equal(np.asarray(field), X, strict=True)


@pytest.mark.parametrize(("source", "target"), PAIRS)
def test_convert_copies_between_every_pair(source, target):
    arrays = [X, X.astype(np.uint8), X > 3, X[:0], X[0, 1, ...]]
    given = {"arrays": list(map(MAKE[source], arrays)), "name": "kept"}
    found = convert(given, target)
    assert found["name"] == "kept"
    assert address(found["arrays"][0]) != address(given["arrays"][0])
    for array, wanted in zip(found["arrays"], arrays, strict=True):
        assert isinstance(array, TYPES[target])
        np.testing.assert_array_equal(np.asarray(array), wanted, strict=True)


@pytest.mark.parametrize(("source", "target"), PAIRS)
def test_convert_shares_between_every_pair_when_asked(source, target):
    [batch] = load(source, X, batch_size=4, graph=lambda row: row * 1)
    shared = convert(batch, target, copy=False)
    assert isinstance(shared, TYPES[target])
    assert address(shared) == address(batch)
    del batch
    np.testing.assert_array_equal(np.asarray(shared), X, strict=True)


def test_bfloat16_goes_round_all_frameworks():
    array = torch.tensor([1.5, -(2.0**100)], dtype=torch.bfloat16, requires_grad=True)
    for framework in ("jax", "tf", "torch", "numpy"):
        array = convert(array, framework)
    assert (array.dtype, array.tolist()) == (ml_dtypes.bfloat16, [1.5, -(2.0**100)])


@pytest.mark.parametrize("framework", ["jax", "tf"])
def test_an_edit_in_torch_shows_elsewhere_only_if_sharing_was_asked(framework):
    [batch] = load("torch", X, batch_size=4, graph=lambda row: row * 1)
    copied, shared = convert(batch, framework), convert(batch, framework, copy=False)
    batch += 100
    np.testing.assert_array_equal(np.asarray(copied), X)
    np.testing.assert_array_equal(np.asarray(shared), X + 100)


@pytest.mark.parametrize(
    ("array", "target", "reason"),
    [
        (torch.ones(4, 6).T, "jax", "strided"),
        (torch.ones(65)[1:], "jax", "aligned"),
        (torch.ones(65)[1:], "tf", "aligned"),
        (torch.arange(4), "jax", "from int64 into int32"),
        (np.frombuffer(bytes(64), np.uint8), "torch", "read-only"),
        (torch.ones(4, dtype=torch.complex64).conj(), "numpy", "only a copy"),
    ],
)
def test_what_cannot_be_shared_raises_instead_of_being_copied(array, target, reason):
    with pytest.raises(ValueError, match=f'field "x".*{reason}.*copy=True'):
        convert({"x": array}, target, copy=False)


def test_convert_lets_no_integer_overflow():
    with pytest.raises(ValueError, match=r'field "id".*1099511627781 does not fit int32'):
        convert({"id": torch.tensor([2**40 + 5])}, "jax")


def test_a_jax_student_learns_from_a_torch_teacher(monkeypatch, capsys):
    examples = Path(__file__).parents[1] / "examples"
    monkeypatch.syspath_prepend(examples)
    monkeypatch.setattr("sys.argv", ["", "--epochs", "6"])
    runpy.run_path(str(examples / "distil_torch_to_jax.py"), run_name="__main__")
    scores = re.findall(r"accuracy ([\d.]+)%", capsys.readouterr().out)
    assert float(scores[-1]) > 80  # Chance is 25.
