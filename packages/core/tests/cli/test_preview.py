import numpy as np
import pytest

from dali_adapters.core import Loader, Pad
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
        ({"image": IMAGES, "x": LABELS}, {"boxes": "x"}, "'x' holds no boxes"),
        ({"image": IMAGES}, {"masks": "x"}, "'x' holds no mask"),
        (IMAGES, {"limit": 0}, "must be 1 or more"),
    ],
)
def test_what_cannot_be_drawn_says_why(batch, options, message):
    with pytest.raises(ValueError, match=message):
        preview(batch, **options)


def changed(batch, images=IMAGES, **options):
    """For each image, where the sheet differs from that of the images alone."""
    plain = drawn(images)
    differs = (drawn(batch, **options)[: len(plain)] != plain).any(axis=2)[6:-6, 6:]
    return [tile[:, :-6] for tile in np.split(differs, len(images), axis=1)]


def outlines(boxes, shape=(100, 120)):
    pixels = np.zeros(shape, bool)
    for x0, y0, x1, y1 in boxes:
        pixels[y0:y1, [x0, x1 - 1]] = pixels[[y0, y1 - 1], x0:x1] = True
    return pixels


BOXES = [[[10, 20, 50, 60], [70, 0, 120, 30]], [], [[0, 0, 5, 100]]]


@pytest.mark.parametrize(
    "form", [{}, {"pad": {"t.boxes": None}}, {"pad": {"t.boxes": Pad((3, 4), value=40)}}]
)
def test_each_images_boxes_are_outlined_where_they_lie(form):
    samples = [{"image": i, "t": {"boxes": b}} for i, b in zip(IMAGES, BOXES, strict=True)]
    [batch] = Loader(samples, batch_size=3, **form)
    np.testing.assert_array_equal(changed(batch), list(map(outlines, BOXES)))
    assert not np.any(changed(batch, boxes=False))


def test_boxes_grow_with_a_small_image():
    images = IMAGES[:1, :24, :32]
    [found] = changed({"image": images, "x": np.array([[[2, 4, 10, 20]]])}, images, boxes="x")
    np.testing.assert_array_equal(found, outlines([[6, 12, 30, 60]], (72, 96)))


def test_each_box_is_named_by_its_own_label():
    def corners(labels):
        batch = {"image": IMAGES[:1], "boxes": np.array(BOXES[:1]), "labels": np.array([labels])}
        tile = drawn(batch, classes=["cat", "dog"])[6:106, 6:126]
        return tile[20:60, 10:50].tolist(), tile[:30, 70:].tolist()

    cats, cat_and_dog = corners([0, 0]), corners([0, 1])
    assert cats[0] == cat_and_dog[0]
    assert cats[1] != cat_and_dog[1]


def test_masks_tint_each_class_or_object_in_its_own_colour():
    gray, classes = np.full((1, 100, 120, 3), 128, np.uint8), np.zeros((1, 100, 120), np.uint8)
    classes[0, 10:30, 40:], classes[0, 50:, :20], classes[0, 90:, 90:] = 1, 2, 3
    sheet = drawn({"mask": classes, "image": gray})
    tile = sheet[6:106, 6:126]
    colours = [np.unique(tile[classes[0] == value], axis=0).tolist() for value in range(4)]
    assert colours[0] == [[128] * 3]
    assert len({tuple(colour) for [colour] in colours}) == 4
    objects = classes[:, None] == np.arange(1, 4)[:, None, None]
    for masks in classes[..., None], classes[:, None].astype(np.float32), objects, list(objects):
        np.testing.assert_array_equal(drawn({"masks": masks, "image": gray}), sheet)


def test_padded_masks_lose_their_padding():
    samples = [{"image": IMAGES[n], "masks": np.ones((n, 100, 120), bool)} for n in range(3)]
    [batch] = Loader(samples, batch_size=3, pad={"masks": Pad(4, value=True)})
    assert [tile.mean().round() for tile in changed(batch)] == [0, 1, 1]


def test_a_mask_of_another_size_is_reported_and_a_mask_alone_is_an_image():
    masks = np.ones((3, 50, 60), np.uint8)
    with pytest.warns(UserWarning, match=r"'mask' is not drawn.*\(50, 60\)"):
        assert not np.any(changed({"image": IMAGES, "mask": masks}))
    np.testing.assert_array_equal(drawn({"mask": masks}), drawn(masks))
