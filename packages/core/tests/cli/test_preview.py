import numpy as np
import pytest

from dali_adapters.core._preview import preview
from dali_adapters.core.vision import IMAGENET_MEAN, IMAGENET_STD

IMAGES = np.random.default_rng(0).integers(0, 256, (3, 100, 120, 3), np.uint8)
LABELS = np.array([1, 0, 1])
NORMALISED = ((IMAGES / 255 - IMAGENET_MEAN) / IMAGENET_STD).astype(np.float32)


def drawn(batch, **options):
    return np.asarray(preview(batch, **options))


class Foreign:
    """An array of a framework that has no adapter."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


def test_each_image_is_drawn_unchanged_in_reading_order():
    sheet = drawn(IMAGES, columns=2)
    assert sheet.shape == (218, 258, 3)
    for image, (y, x) in zip(IMAGES, [(6, 6), (6, 132), (112, 6)], strict=True):
        np.testing.assert_array_equal(sheet[y : y + 100, x : x + 120], image)


@pytest.mark.parametrize(
    ("images", "options"),
    [
        (IMAGES.transpose(0, 3, 1, 2), {}),
        (IMAGES / 255, {}),
        (IMAGES.astype(np.float16), {}),
        (IMAGES.astype(np.uint16) * 257, {}),
        (NORMALISED, {}),
        (NORMALISED.transpose(0, 3, 1, 2), {"mean": IMAGENET_MEAN, "std": IMAGENET_STD}),
        (np.concatenate([IMAGES, IMAGES[..., :1]], axis=3), {}),
        (list(IMAGES), {}),
        (Foreign(IMAGES), {}),
    ],
)
def test_any_layout_and_scale_gives_the_same_sheet(images, options):
    np.testing.assert_array_equal(drawn(images, **options), drawn(IMAGES))


def test_mean_and_std_restore_the_colours_of_a_dull_batch():
    dull = IMAGES // 4 + 60
    np.testing.assert_array_equal(drawn((dull / 255 - 0.5) / 0.25, mean=0.5, std=0.25), drawn(dull))


@pytest.mark.parametrize(
    "batch",
    [
        (IMAGES, LABELS),
        [IMAGES, LABELS],
        [{"data": IMAGES, "label": LABELS[:, None]}],
        ({"boxes": np.zeros((3, 9, 4)), "label": LABELS, "x": IMAGES}, {"epoch": 0}),
        {"image": IMAGES, "label": ["dog", "cat", "dog"], "path": ["a", "b", "c"]},
    ],
)
def test_images_and_labels_are_found_in_any_structure(batch):
    expected = drawn({"image": IMAGES, "label": LABELS}, classes=["cat", "dog"])
    np.testing.assert_array_equal(drawn(batch, classes=["cat", "dog"]), expected)


def test_each_caption_is_its_own_rows_and_stays_under_its_image():
    sheet = drawn((IMAGES, LABELS), classes=["cat", "dog " * 50])
    first, second, third = (sheet[106:, x : x + 126] for x in (6, 132, 258))
    np.testing.assert_array_equal(first, third)
    assert (second[:, :30] < 255).any()
    assert (second[:, 30:] == 255).all()


def test_small_gray_images_are_enlarged_pixel_for_pixel():
    gray = IMAGES[:1, :32, :32, 0]
    expected = gray[0].repeat(3, axis=0).repeat(3, axis=1)
    np.testing.assert_array_equal(drawn(gray)[6:-6, 6:-6], np.dstack([expected] * 3))


def test_images_of_differing_sizes_keep_their_shapes():
    sheet = drawn({"image": [IMAGES[0], IMAGES[1, :50, :60]], "label": [None, None]})
    np.testing.assert_array_equal(sheet[6:56, 132:192], IMAGES[1, :50, :60])


def test_field_and_limit_choose_what_is_drawn():
    batch = {"views": {"a": IMAGES, "b": IMAGES[::-1]}}
    np.testing.assert_array_equal(drawn(batch, field="views.b", limit=1), drawn(IMAGES[2:]))


@pytest.mark.parametrize(
    ("batch", "options", "message"),
    [
        ({"image": [b"jpeg"], "label": LABELS}, {}, r"image: a list, label: \(3,\).*vision.decode"),
        ({"image": IMAGES}, {"field": "photo"}, "no batch of images in field 'photo'"),
        (IMAGES[0], {}, "no batch of images"),
        (IMAGES, {"layout": "CHW"}, "too many channels"),
        (IMAGES, {"limit": 0}, "must be 1 or more"),
    ],
)
def test_what_cannot_be_drawn_says_why(batch, options, message):
    with pytest.raises(ValueError, match=message):
        preview(batch, **options)
