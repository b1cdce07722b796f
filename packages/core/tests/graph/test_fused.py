import ctypes
import mmap
import platform
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from dali_adapters.core import Loader, vision
from dali_adapters.core._images import fused
from dali_adapters.core._images.options import checked_options
from dali_adapters.core._images.portable import Portable

pytestmark = pytest.mark.skipif(
    platform.machine() != "x86_64" or " avx2 " not in Path("/proc/cpuinfo").read_text(),
    reason="the kernel needs AVX2",
)

SIDES = st.integers(1, 40) | st.integers(1, 700)
SHAPES = st.tuples(SIDES, SIDES)


def options_for(size, layout="HWC", floats=False):
    mean, std = (vision.IMAGENET_MEAN, vision.IMAGENET_STD) if floats else (None, None)
    return checked_options(size, None, (1, 1), (1, 1), False, mean, std, layout, None)


def before_a_guard_page(shape, dtype):
    """An array after whose last byte any access ends the process."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    end = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, end + mmap.PAGESIZE), np.uint8)
    guard = ctypes.c_void_p(memory.ctypes.data + end)
    assert ctypes.CDLL(None).mprotect(guard, mmap.PAGESIZE, 0) == 0
    return memory[end - size : end].view(dtype).reshape(shape)


def test_the_kernel_was_built():
    assert fused.kernel(), "install the core again"


@settings(max_examples=600)
@given(SHAPES, SHAPES, st.sampled_from(["HWC", "CHW"]), st.booleans(), st.booleans())
@example((853, 1280), (224, 224), "CHW", True, True)
@example((224, 224), (224, 224), "HWC", False, True)
@example((448, 896), (224, 224), "HWC", True, False)
@example((1, 1), (9, 17), "CHW", False, False)
@example((3, 65_500), (2, 1), "HWC", False, False)
@example((65_500, 11), (1, 2), "HWC", False, False)
@example((1, 2_000_000), (1, 3), "HWC", False, True)
def test_the_kernel_gives_the_portable_paths_bits(shape, size, layout, floats, mirror):
    options = options_for(size, layout, floats)
    image = before_a_guard_page((*shape, 3), np.uint8)
    out, expected = (before_a_guard_page(options.shape, options.dtype) for _ in range(2))
    noise = np.random.default_rng([*shape, *size]).integers(0, 256, image.shape, np.uint8)
    for image[:] in (noise, 255):
        fused.Fused(options)(image, mirror, out)
        Portable(options)(image, mirror, expected)
        np.testing.assert_array_equal(out, expected)


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32"])
def test_a_machine_without_the_kernel_gives_the_same_batch(picture, encode, monkeypatch, dtype):
    files = [encode(picture(seed, (200, 150))) for seed in range(8)]
    graph = partial(vision.decode, size=(30, 45), crop="random", flip=True, dtype=dtype)
    with monkeypatch.context() as patch:
        patch.setattr(Portable, "__call__", None)
        [expected] = Loader(files, graph=graph, batch_size=8)
    monkeypatch.setattr(fused, "kernel", lambda: None)
    [batch] = Loader(files, graph=graph, batch_size=8)
    np.testing.assert_array_equal(batch, expected)


@pytest.mark.parametrize(
    ("image", "out"),
    [
        (np.zeros((4, 4, 1), np.uint8), np.zeros((2, 2, 3), np.uint8)),
        (np.zeros((4, 4, 3), np.uint16), np.zeros((2, 2, 3), np.uint8)),
        (np.zeros((0, 4, 3), np.uint8), np.zeros((2, 2, 3), np.uint8)),
        (np.zeros((4, 4, 3), np.uint8)[::-1], np.zeros((2, 2, 3), np.uint8)),
        (np.zeros((4, 4, 3), np.uint8), np.zeros((1, 2, 3), np.uint8)),
        (np.zeros((4, 4, 3), np.uint8), np.zeros((2, 2, 3), np.float32)),
    ],
)
def test_memory_of_another_form_never_reaches_the_kernel(image, out):
    with pytest.raises(ValueError, match="needs dense uint8 pixels"):
        fused.Fused(options_for(2))(image, False, out)
