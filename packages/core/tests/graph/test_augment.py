import colorsys
from functools import partial

import numpy as np
import pytest
from nvidia.dali import fn
from PIL import Image, ImageEnhance

from dali_adapters.core import Loader, SampleError, vision


def applied(graph, images, batch_size=None):
    return np.concatenate(list(Loader(images, graph=graph, batch_size=batch_size or len(images))))


@pytest.mark.parametrize("options", [{}, {"layout": "HWC", "dtype": "float16"}])
def test_normalising_after_other_operators_gives_what_decode_gives(picture, encode, options):
    constants = {"mean": vision.IMAGENET_MEAN, "std": vision.IMAGENET_STD, "layout": "CHW"}
    files = [encode(picture(seed)) for seed in range(3)]
    expected = applied(partial(vision.decode, size=16, **constants | options), files)
    batch = applied(lambda x: vision.normalize(fn.copy(vision.decode(x, 16)), **options), files)
    assert batch.dtype == expected.dtype
    np.testing.assert_allclose(batch, expected, atol=2e-3 if options else 1e-6)


@pytest.mark.parametrize("form", [np.atleast_3d, Image.fromarray])
def test_one_channel_stays_one_inside_a_graph_and_outside(form):
    gray = form(np.array([[0, 51, 255]], np.uint8))
    normalize = partial(vision.normalize, mean=0.2, std=0.4)
    for result in (normalize(gray), applied(normalize, [gray])[0]):
        assert result.shape == (1, 1, 3)
        np.testing.assert_allclose(result.ravel(), [-0.5, 0, 2], atol=1e-6)


@pytest.mark.parametrize("step", [vision.normalize, partial(vision.color_jitter, brightness=0.4)])
@pytest.mark.parametrize("before", [lambda x: x / 255, partial(vision.normalize, layout="HWC")])
def test_values_that_are_no_longer_levels_are_refused(picture, step, before):
    with pytest.raises(SampleError, match="uint8"):
        applied(lambda image: step(before(image)), [np.asarray(picture())])


@pytest.mark.parametrize("factor", [0.6, 1.4])
@pytest.mark.parametrize(
    ("name", "enhancer"),
    [
        ("brightness", ImageEnhance.Brightness),
        ("contrast", ImageEnhance.Contrast),
        ("saturation", ImageEnhance.Color),
    ],
)
def test_a_factor_of_jitter_means_what_it_means_in_pillow(picture, name, enhancer, factor):
    image = ImageEnhance.Brightness(picture()).enhance(0.6)
    graph = partial(vision.color_jitter, **{name: (factor, factor)})
    [pixels] = applied(graph, [np.asarray(image)])
    assert np.abs(pixels.astype(int) - enhancer(image).enhance(factor)).mean() < 1


@pytest.mark.parametrize("turn", [-0.1, 0.1, 0.5])
def test_hue_is_a_share_of_a_turn(turn):
    colour = np.array([[[150, 110, 90]]], np.uint8)
    result = applied(partial(vision.color_jitter, hue=(turn, turn)), [colour])
    before, after = (colorsys.rgb_to_hsv(*x.ravel() / 255)[0] for x in (colour, result))
    # DALI turns it in YIQ, whose angles are not quite those of HSV.
    assert (after - before) % 1 == pytest.approx(turn % 1, abs=0.05)


def test_one_number_is_a_distance_from_no_change():
    graph = partial(vision.color_jitter, brightness=0.4)
    levels = applied(graph, [np.full((1, 1, 3), 100, np.uint8)] * 400)
    assert (levels.min(), levels.max()) == pytest.approx((60, 140), abs=2)


AUGMENTATIONS = {
    "jitter": partial(vision.color_jitter, brightness=0.4, contrast=0.4, saturation=0.4, hue=0.1),
    "erase": vision.erase,
}


@pytest.mark.parametrize("name", AUGMENTATIONS)
def test_a_share_of_the_samples_changes_whatever_the_batch(picture, name):
    image, graph = np.asarray(picture()), partial(AUGMENTATIONS[name], p=0.3)
    batch = applied(graph, [image] * 200)
    assert 40 < (batch != image).any((1, 2, 3)).sum() < 80
    assert np.array_equal(applied(graph, [image] * 200, batch_size=7), batch)


@pytest.mark.parametrize("layout", ["HWC", "CHW"])
@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32"])
def test_an_erased_box_keeps_to_area_and_ratio(layout, dtype):
    def graph(pixels):
        image = vision.decode(pixels, (100, 160), crop=None, layout=layout, dtype=dtype)
        return vision.erase(image, p=1, area=(0.1, 0.2), ratio=(1.5, 2), fill=3)

    batch = applied(graph, [np.full((4, 4), 200, np.uint8)] * 100)
    erased = (batch == 3).all(layout.index("C") + 1)
    heights, widths = erased.any(2).sum(1), erased.any(1).sum(1)
    assert np.array_equal(erased.sum((1, 2)), heights * widths)
    areas, ratios = heights * widths / 16_000, heights / widths
    assert (areas.min(), areas.max()) == pytest.approx((0.1, 0.2), abs=0.01)
    assert (ratios.min(), ratios.max()) == pytest.approx((1.5, 2), abs=0.06)


def test_an_array_with_its_channels_first_is_erased_like_one_with_them_last():
    graph, image = partial(vision.erase, p=1), np.ones((30, 40, 3), np.float32)
    first, last = (applied(graph, [x] * 8) for x in (image.transpose(2, 0, 1), image))
    assert not last.all((1, 2, 3)).any()
    assert np.array_equal(first, last.transpose(0, 3, 1, 2))


@pytest.mark.parametrize("layout", ["HWC", "CHW"])
def test_each_channel_is_erased_with_its_own_value(layout):
    def graph(pixels):
        return vision.erase(vision.decode(pixels, 20, layout=layout), p=1, fill=(1, 2, 3))

    batch = applied(graph, [np.zeros((4, 4), np.uint8)] * 4)
    pixels = np.moveaxis(batch, layout.index("C") + 1, -1).reshape(-1, 3)
    assert np.unique(pixels, axis=0).tolist() == [[0, 0, 0], [1, 2, 3]]


@pytest.mark.parametrize(
    ("dtype", "fill"),
    [("uint8", 300), ("uint8", (0, -1, 0)), ("uint8", 0.5), ("int16", np.nan), ("float16", 1e6)],
)
def test_a_fill_that_the_images_type_cannot_hold_is_refused(dtype, fill):
    with pytest.raises(SampleError, match=f"(?s)^`graph` failed.*which images of {dtype} cannot"):
        applied(partial(vision.erase, fill=fill), [np.ones((9, 9, 3), dtype)] * 2)


@pytest.mark.parametrize(
    ("dtype", "fill"),
    [("uint8", 255), ("uint16", 300), ("float16", -0.5), ("float32", (-1, 0, 300))],
)
def test_a_fill_that_it_holds_arrives_as_it_is(dtype, fill):
    def graph(image):
        return vision.erase(image.gpu(), p=1, fill=fill)

    batch = applied(graph, [np.ones((9, 9, 3), dtype)] * 2)
    assert set(np.unique(batch).tolist()) == {1, *np.ravel(fill).tolist()}


@pytest.mark.parametrize("step", [partial(vision.decode, size=8), vision.normalize, vision.erase])
def test_a_whole_sample_in_place_of_its_image_is_named(step):
    with pytest.raises(TypeError, match=r"given a dict; pass one of its fields \['image'\]"):
        applied(step, [{"image": np.ones((9, 9, 3), np.uint8)}])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (partial(vision.color_jitter, hue=0.6), "hue must be"),
        (partial(vision.color_jitter, contrast=-1), "contrast must be"),
        (partial(vision.color_jitter, p=2), "p must be"),
        (partial(vision.erase, area=(0, 1)), "area must be"),
        (partial(vision.erase, fill="random"), "fill must be"),
        (vision.erase, "inside `graph`"),
        (vision.normalize, "uint8 HWC"),
    ],
)
def test_a_wrong_argument_is_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(np.zeros((4, 4, 3), np.float32))
