import ctypes
import mmap
import platform
from functools import partial
from pathlib import Path

import numpy as np
import PIL
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from PIL import Image

from dali_adapters.core import Loader, vision
from dali_adapters.core._images import fused, portable
from dali_adapters.core._images.geometry import BOX, PLACE, WINDOW
from dali_adapters.core._images.options import Target, checked_encoding

pytestmark = pytest.mark.skipif(
    platform.machine() != "x86_64" or " avx2 " not in Path("/proc/cpuinfo").read_text(),
    reason="the kernel needs AVX2",
)

SIDES = st.integers(1, 40) | st.integers(1, 500)
SHAPES = st.tuples(SIDES, SIDES)
CHOOSES_ITS_ORDER = int(PIL.__version__.split(".")[0]) >= 13


def whole_cuts(width, height, to_width, to_height):
    whole = (0, 0, width, height)
    return np.array([(*whole, 0, 0, to_width, to_height, 0, *whole)], np.float64)


def target_for(size, bicubic=False, layout="HWC", dtype=None):
    mean, std = (vision.IMAGENET_MEAN, vision.IMAGENET_STD) if dtype else (None, None)
    return Target(*size, bicubic, (9, 200, 70), checked_encoding(mean, std, layout, dtype))


def between_guard_pages(shape, dtype, *, at_the_end=True):
    """An array just past one end of which any access ends the process."""
    size, page = int(np.prod(shape)) * np.dtype(dtype).itemsize, mmap.PAGESIZE
    end = page + -(-size // page) * page
    memory = np.frombuffer(mmap.mmap(-1, end + page), np.uint8)
    for guard in (0, end):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + guard), page, 0) == 0
    start = end - size if at_the_end else page
    return memory[start : start + size].view(dtype).reshape(shape)


def noise(shape, **options):
    image = between_guard_pages(shape, np.uint8, **options)
    image[:] = np.random.default_rng(shape).integers(0, 256, shape, np.uint8)
    return image


def made_by(module, image, cuts, target):
    out = between_guard_pages((1, *target.shape), target.encoding.dtype)
    module.resample([image], cuts, target, out)
    return out[0]


@st.composite
def spans(draw, start, end, parts=1):
    """Two places from `start` to `end`, in steps of one part of a pixel."""
    low = draw(st.integers(start * parts, end * parts - 1))
    return low / parts, (end * parts - draw(st.integers(0, end * parts - low - 1))) / parts


@st.composite
def cuts_within(draw, shape, size):
    cuts = whole_cuts(*shape[::-1], *size[::-1])
    for axis in (0, 1):
        window = cuts[0, WINDOW][axis::2] = draw(spans(0, shape[1 - axis]))
        cuts[0, BOX][axis::2] = draw(spans(*map(int, window), parts=8))
        cuts[0, PLACE][axis::2] = draw(spans(0, size[1 - axis]))
    cuts[0, 8] = draw(st.booleans())
    return cuts


def assert_like_pillow(image, cuts, target):
    ours = made_by(fused, image, cuts, target).astype(int)
    gap = np.abs(ours - made_by(portable, image, cuts, target)).max()
    if gap > 1 and not CHOOSES_ITS_ORDER:  # To make it go down first, turn everything.
        order = [1, 0, 3, 2, 5, 4, 7, 6, 8, 10, 9, 12, 11]
        sideways = Target(target.width, target.height, target.bicubic, target.fill, target.encoding)
        turned = cuts[:, order] * (np.arange(13) != 8)
        expected = made_by(portable, image.swapaxes(0, 1), turned, sideways).swapaxes(0, 1)
        gap = np.abs(ours - (expected[:, ::-1] if cuts[0, 8] else expected)).max()
    assert gap <= 1


def test_the_kernel_was_built():
    assert fused.kernel(), "install the core again"


@settings(max_examples=400)
@given(st.data(), SHAPES, SHAPES, st.booleans())
def test_any_box_is_within_one_level_of_pillow(data, shape, size, bicubic):
    image = noise((*shape, 3), at_the_end=data.draw(st.booleans()))
    assert_like_pillow(image, data.draw(cuts_within(shape, size)), target_for(size, bicubic))


@settings(max_examples=60)
@given(SHAPES, SHAPES, st.booleans())
@example((853, 1280), (224, 224), False)
@example((224, 224), (224, 224), True)
@example((1, 1), (9, 17), True)
@example((3, 65_500), (2, 1), False)
@example((65_500, 11), (1, 2), True)
@example((1, 2_000_000), (1, 3), False)
@example((2, 3_000_000), (3, 1), True)
@example((3_000_000, 1), (1, 2), False)
def test_a_whole_image_is_within_one_level_of_pillow(shape, size, bicubic):
    image, cuts = noise((*shape, 3)), whole_cuts(*shape[::-1], *size[::-1])
    assert_like_pillow(image, cuts, target_for(size, bicubic))
    image[:] = 255
    assert_like_pillow(image, cuts, target_for(size, bicubic))


@pytest.mark.parametrize("kind", ["BILINEAR", "BICUBIC"])
def test_the_portable_path_is_pillows_resize(picture, kind):
    image, cuts = picture(), whole_cuts(80, 60, 33, 21)
    cuts[0, BOX] = box = (7.25, 3.5, 70.125, 51)
    expected = image.resize((33, 21), Image.Resampling[kind], box)
    target = target_for((21, 33), kind == "BICUBIC")
    assert np.array_equal(made_by(portable, np.asarray(image), cuts, target), expected)


STRIDED = {
    "crop": lambda h, w: noise((h + 2, w + 3, 3))[2:, 3:],
    "upside down": lambda h, w: noise((h, w, 3), at_the_end=False)[::-1],
    "mirrored bgr": lambda h, w: noise((h, w, 3), at_the_end=False)[:, ::-1, ::-1],
    "alpha": lambda h, w: noise((h, w, 4))[..., :3],
    "planes": lambda h, w: noise((3, h, w)).transpose(1, 2, 0),
    "gray": lambda h, w: np.broadcast_to(noise((h, w, 1)), (h, w, 3)),
}


@settings(max_examples=150)
@given(st.data(), SHAPES, SHAPES, st.booleans(), st.sampled_from(list(STRIDED)))
def test_strides_layout_and_type_change_no_pixel(data, shape, size, bicubic, form):
    layout = data.draw(st.sampled_from(["HWC", "CHW"]))
    target = target_for(
        size, bicubic, layout, data.draw(st.sampled_from([None, "float16", "float32"]))
    )
    image, cuts = STRIDED[form](*shape), data.draw(cuts_within(shape, size))
    levels = made_by(fused, image.copy(), cuts, target_for(size, bicubic))
    assert np.array_equal(made_by(fused, image, cuts, target), target.encoding.apply(levels))


@settings(max_examples=60)
@given(st.data(), SHAPES, SIDES, st.integers(1, 15), st.booleans())
def test_nor_does_writing_whole_lines_of_floats(data, shape, height, lines, bicubic):
    size = height, 16 * lines
    image, cuts = noise((*shape, 3)), data.draw(cuts_within(shape, size))
    cuts[0, PLACE][::2] = 0, size[1]
    target = target_for(size, bicubic, "CHW", "float32")
    levels = made_by(fused, image, cuts, target_for(size, bicubic))
    assert np.array_equal(made_by(fused, image, cuts, target), target.encoding.apply(levels))


@pytest.mark.parametrize("module", [fused, portable])
@settings(max_examples=30)
@given(st.lists(st.tuples(SHAPES, SHAPES), min_size=1, max_size=4))
def test_results_of_differing_sizes_are_those_of_separate_calls(module, pairs):
    images = [noise((*shape, 3)) for shape, _ in pairs]
    cuts = [whole_cuts(*shape[::-1], *size[::-1]) for shape, size in pairs]
    results = module.resized(images, np.concatenate(cuts))
    for image, cut, (_, size), result in zip(images, cuts, pairs, results, strict=True):
        assert np.array_equal(result, made_by(module, image, cut, target_for(size)))


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
@pytest.mark.parametrize("crop", ["random", "center", "fit"])
def test_a_machine_without_the_kernel_is_within_one_level(
    picture, encode, monkeypatch, crop, interpolation
):
    files = [encode(picture(seed, (200, 150))) for seed in range(8)]
    graph = partial(vision.decode, size=(30, 45), crop=crop, flip=True, interpolation=interpolation)
    with monkeypatch.context() as patch:
        patch.setattr(portable, "resample", None)
        [expected] = Loader(files, graph=graph, batch_size=8)
    monkeypatch.setattr(fused, "kernel", lambda: None)
    [batch] = Loader(files, graph=graph, batch_size=8)
    assert np.abs(batch.astype(int) - expected).max() <= 1


@pytest.mark.parametrize(
    ("image", "out"),
    [
        (np.zeros((4, 4, 1), np.uint8), np.zeros((1, 2, 2, 3), np.uint8)),
        (np.zeros((4, 4, 3), np.uint16), np.zeros((1, 2, 2, 3), np.uint8)),
        (np.zeros((4, 4, 3), np.uint8), np.zeros((1, 2, 2, 3), np.uint8)[:, ::-1]),
        (np.zeros((4, 4, 3), np.uint8), np.zeros((1, 1, 2, 3), np.uint8)),
        (np.zeros((4, 4, 3), np.uint8), np.zeros((1, 2, 2, 3), np.float32)),
    ],
)
def test_memory_of_another_form_never_reaches_the_kernel(image, out):
    with pytest.raises(ValueError, match="needs uint8 RGB images"):
        fused.resample([image], whole_cuts(4, 4, 2, 2), target_for((2, 2)), out)


@pytest.mark.parametrize("column", [*range(8), *range(9, 13)])
@pytest.mark.parametrize("value", [-1, 5, np.nan, np.inf])
def test_a_cut_outside_the_image_or_the_result_is_refused(column, value):
    cuts = whole_cuts(4, 4, 2, 2)
    cuts[0, column] = value
    with pytest.raises(ValueError, match="does not lie within"):
        made_by(fused, noise((4, 4, 3)), cuts, target_for((2, 2)))
