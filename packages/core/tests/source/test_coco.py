import contextlib
import io
import json
import pickle
import warnings

import numpy as np
import pytest
from PIL import Image, ImageOps
from pycocotools import mask as runs
from pycocotools.coco import COCO

from dali_adapters.core import Loader, Pad, SampleError, coco, split

pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation")  # In pycocotools.

CATEGORIES = [{"id": 18, "name": "dog"}, {"id": 1, "name": "person"}, {"id": 7, "name": "unseen"}]


def write(folder, images, annotations=None, **more):
    document = {"images": images, "categories": CATEGORIES, **more}
    if annotations is not None:
        document["annotations"] = annotations
    (folder / "instances.json").write_text(json.dumps(document))
    return folder / "instances.json"


def one_image(folder, *annotations, size=(40, 30)):
    Image.new("RGB", size).save(folder / "a.jpg")
    image = {"id": 5, "file_name": "a.jpg", "width": 40, "height": 30}
    plain = {"id": 9, "image_id": 5, "category_id": 1, "bbox": [1, 2, 3, 4]}
    return write(folder, [image], [{**plain, **changes} for changes in annotations])


def segmentation(rng, width, height):
    """Polygons, some of which cross the border; or run lengths, as a string or as a list."""
    kind = rng.integers(3)
    if kind == 0:
        corners = [rng.uniform(-5, max(width, height), 2 * rng.integers(3, 7)) for _ in range(2)]
        return [polygon.round(2).tolist() for polygon in corners]
    pixels = np.zeros((height, width), np.uint8, order="F")
    pixels[rng.integers(9) :, rng.integers(9) : 20] = 1
    pixels[rng.random(pixels.shape) < rng.choice([0, 0.1])] = 0
    if kind == 1:
        return {"size": [height, width], "counts": runs.encode(pixels)["counts"].decode()}
    edges = np.flatnonzero(np.diff(pixels.ravel("F"), prepend=0))
    return {"size": [height, width], "counts": np.diff([0, *edges, pixels.size]).tolist()}


@pytest.fixture(scope="module")
def data_set(tmp_path_factory, picture):
    folder, rng = tmp_path_factory.mktemp("coco"), np.random.default_rng(0)
    images, annotations = [], []
    for number in range(20):
        width, height = rng.integers(24, 60, 2).tolist()
        name, image_id = f"{number}.{'png' if number % 3 else 'jpg'}", 1000 - 7 * number
        picture(number, (width, height)).save(folder / name)
        images.append({"id": image_id, "file_name": name, "width": width, "height": height})
        annotations += [
            {
                "id": 10 * number + n,
                "image_id": image_id,
                "category_id": int(rng.choice([1, 18])),
                "bbox": rng.uniform(0, 40, 4).round(2).tolist(),
                "iscrowd": int(rng.integers(2)),
                "segmentation": segmentation(rng, width, height),
            }
            for n in range(number % 5)
        ]
    rng.shuffle(annotations)
    return write(folder, images, annotations), folder


def test_samples_hold_what_pycocotools_reads(data_set):
    source = pickle.loads(pickle.dumps(coco(*data_set, masks=True)))
    with contextlib.redirect_stdout(io.StringIO()):
        theirs = COCO(data_set[0])
    assert (source.classes, source.category_ids) == (["person", "unseen", "dog"], [1, 7, 18])
    together = source.__getitems__(range(len(source)))
    for samples in source, together:
        for sample, image in zip(samples, theirs.dataset["images"], strict=True):
            objects, file = theirs.imgToAnns[image["id"]], data_set[1] / image["file_name"]
            assert (sample["image_id"], sample["path"]) == (image["id"], str(file))
            assert sample["image"] == file.read_bytes()
            boxes = [[x, y, x + w, y + h] for x, y, w, h in (each["bbox"] for each in objects)]
            masks = np.array([theirs.annToMask(each) for each in objects], np.uint8)
            expected = {
                "boxes": np.array(boxes, np.float32).reshape(-1, 4),
                "labels": np.searchsorted([1, 7, 18], [each["category_id"] for each in objects]),
                "crowd": np.array([each["iscrowd"] for each in objects], bool),
                "masks": masks.reshape(-1, image["height"], image["width"]),
            }
            for name, value in expected.items():
                np.testing.assert_array_equal(sample[name], value, strict=True)


def test_a_split_of_it_is_batched_with_padded_and_ragged_fields(data_set):
    source, _ = split(coco(*data_set, masks=True), [16, 4])
    pad = {"labels": Pad(4, value=-1), "masks": Pad((4, None, None))}
    batches = list(Loader(source, batch_size=8, pad=pad, ragged=["boxes"]))
    counts = [len(sample["boxes"]) for sample in source]
    assert [len(boxes) for batch in batches for boxes in batch["boxes"]] == counts
    assert [(row >= 0).sum() for batch in batches for row in batch["labels"].values] == counts
    assert sum(b["masks"].values.sum() for b in batches) == sum(s["masks"].sum() for s in source)


def test_editing_a_sample_does_not_reach_the_source(data_set):
    source = coco(*data_set)
    source[1]["boxes"][:] = -1
    assert (source[1]["boxes"] >= 0).all()
    assert "masks" not in source[1]


def test_a_file_without_annotations_or_sizes_gives_empty_fields(tmp_path):
    Image.new("RGB", (40, 30)).save(tmp_path / "a.jpg")
    [sample] = coco(write(tmp_path, [{"id": 1, "file_name": "a.jpg"}]), tmp_path, masks=True)
    assert (sample["boxes"].shape, sample["masks"].shape) == ((0, 4), (0, 30, 40))


@pytest.mark.parametrize("ids", [[1, "b"], [2**63 + 1, 3], ["007", "8"]])
def test_image_ids_are_kept_as_written(tmp_path, ids):
    Image.new("RGB", (4, 4)).save(tmp_path / "a.jpg")
    file = write(tmp_path, [{"id": id_, "file_name": "a.jpg"} for id_ in ids])
    assert [sample["image_id"] for sample in coco(file, tmp_path)] == ids


def test_a_polygon_with_no_area_draws_nothing(tmp_path):
    line, square = [1, 1, 20, 20], [2, 2, 6, 2, 6, 6, 2, 6]
    shapes = [[line], [line, square], []]
    [sample] = coco(one_image(tmp_path, *({"segmentation": s} for s in shapes)), tmp_path, True)
    assert sample["masks"].sum(axis=(1, 2)).tolist() == [0, 16, 0]
    assert not sample["crowd"].any()


def turned_photo(folder, orientation, suffix, *, annotated_upright, size=(64, 48)):
    """A photo that is bright inside its one box."""
    stored, exif = Image.new("RGB", size), Image.Exif()
    stored.paste("white", (8, 8, 24, 16))
    exif[0x0112] = orientation
    stored.info["exif"] = exif.tobytes()
    seen = ImageOps.exif_transpose(stored) if annotated_upright else stored
    stored.save(folder / f"a.{suffix}", exif=exif)
    x0, y0, x1, y1 = seen.getbbox()
    image = {"id": 1, "file_name": f"a.{suffix}", "width": seen.width, "height": seen.height}
    shape = {"bbox": [x0, y0, x1 - x0, y1 - y0], "segmentation": [[x0, y0, x1, y0, x1, y1, x0, y1]]}
    return write(folder, [image], [{"image_id": 1, "category_id": 1, **shape}])


def assert_lines_up(sample):
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(sample["image"])))
    bright = np.asarray(image.convert("L")) > 128
    assert list(Image.fromarray(bright).getbbox()) == sample["boxes"][0].tolist()
    np.testing.assert_array_equal(sample["masks"][0], bright)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
@pytest.mark.parametrize("annotated_upright", [False, True])
def test_a_turned_photo_lines_up_with_its_boxes_and_masks(tmp_path, suffix, annotated_upright):
    for orientation in range(1, 9):
        file = turned_photo(tmp_path, orientation, suffix, annotated_upright=annotated_upright)
        # A quarter turn shows in the size.
        upright = annotated_upright if orientation in (2, 3, 4) else None
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "a photo is turned")
            assert_lines_up(coco(file, tmp_path, masks=True, upright=upright)[0])


@pytest.mark.parametrize(("orientation", "size"), [(3, (64, 48)), (6, (48, 48))])
def test_a_turn_that_the_size_does_not_show_is_reported(tmp_path, orientation, size):
    file = turned_photo(tmp_path, orientation, "jpg", annotated_upright=False, size=size)
    with pytest.warns(UserWarning, match="upright=False or upright=True"):
        assert_lines_up(coco(file, tmp_path, masks=True)[0])


def test_a_declared_turn_holds_though_the_stored_size_was_written_down(tmp_path):
    file = turned_photo(tmp_path, 6, "jpg", annotated_upright=True)
    document = json.loads(file.read_text())
    document["images"][0].update(width=64, height=48)
    file.write_text(json.dumps(document))
    assert_lines_up(coco(file, tmp_path, masks=True, upright=True)[0])


def packed(height, width):
    return runs.encode(np.ones((height, width), np.uint8, order="F"))["counts"].decode()


@pytest.mark.parametrize(
    ("size", "shape", "message"),
    [
        ((20, 15), [[1, 1, 5, 1, 5, 5]], "20 x 15 pixels, but was annotated at 40 x 30"),
        ((30, 40), [[1, 1, 5, 1, 5, 5]], "30 x 40 pixels, but was annotated at 40 x 30"),
        ((40, 30), {"size": [40, 30], "counts": [0, 1200]}, r"\[40, 30\], but the image has"),
        ((40, 30), {"size": [30, 40], "counts": [5, 10]}, "cover 15 pixels"),
        ((40, 30), {"size": [30, 40], "counts": packed(10, 10)}, "cover 100 pixels"),
        ((40, 30), {"size": [30, 40], "counts": packed(99, 99)}, "cover 9801 pixels"),
        ((40, 30), {"size": [30, 40], "counts": [1205, -5]}, "a run of -5 pixels"),
        ((40, 30), [1, 1, 5, 1, 5, 5], "must be polygons"),
        ((40, 30), [[1, 1, 5, 1, 5, 5, 1]], "must be polygons"),
        ((40, 30), [[[1, 1], [5, 1], [5, 5], [1, 5]]], "must be polygons"),
        ((40, 30), [[1, 1], [5, 1], [5, 5], [1, 5]], "must be polygons"),
        ((40, 30), [list("115155")], "must be polygons"),
        ((40, 30), {"counts": [1200]}, 'needs "size" and "counts"'),
        ((40, 30), [[1, 1, 5, 1, 5, float("nan")]], "far outside"),
        ((40, 30), [[1, 1, 5, 1, 5, 1e9]], "far outside"),
    ],
)
def test_annotations_that_do_not_fit_make_a_bad_sample(tmp_path, size, shape, message):
    source = coco(one_image(tmp_path, {"segmentation": shape}, size=size), tmp_path, masks=True)
    with pytest.raises(SampleError, match=message) as caught:
        list(Loader(source, batch_size=1))
    assert caught.value.path == str(tmp_path / "a.jpg")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"category_id": 2}, 'annotation 9 of image 5 has category_id 2, which "categories"'),
        ({"bbox": None}, 'entry 0 of "annotations" has no "bbox"'),
        ({"bbox": [1, 2, 3]}, r"annotation 9 of image 5 has the bbox \[1, 2, 3\]"),
        ({"bbox": [1, 2, 3, float("nan")]}, "has the bbox"),
        ({"image_id": "5"}, "annotation 9 of image '5' means the image that has the id 5"),
        ({"image_id": [5]}, "not of the type that COCO has"),
        ({"iscrowd": "no"}, "not of the type that COCO has.*'no'"),
        ({"segmentation": []}, "leave masks=True out"),
    ],
)
def test_a_faulty_annotation_is_named(tmp_path, changes, message):
    with pytest.raises(ValueError, match=f"instances.json: .*{message}"):
        coco(one_image(tmp_path, changes), tmp_path, masks=True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"images": [', "not JSON"),
        ("[]", "holds a list"),
        ("{}", 'no "images"'),
        (json.dumps({"images": [{"id": 1, "file_name": "a"}] * 2}), "have the id 1"),
    ],
)
def test_a_faulty_file_is_named(tmp_path, text, message):
    (tmp_path / "a.json").write_text(text)
    with pytest.raises(ValueError, match=f"a.json: .*{message}"):
        coco(tmp_path / "a.json", tmp_path)


def test_annotations_of_an_unlisted_image_are_reported(tmp_path):
    with pytest.warns(UserWarning, match="1 of 2 annotations are left out"):
        assert len(coco(one_image(tmp_path, {}, {"image_id": 6}), tmp_path)[0]["boxes"]) == 1


def test_a_wrong_root_is_found_at_once(tmp_path):
    with pytest.raises(FileNotFoundError, match="`root` must be"):
        coco(one_image(tmp_path), tmp_path / "elsewhere")


def test_the_stamp_follows_the_annotations_and_the_arguments(tmp_path):
    file = one_image(tmp_path, {"segmentation": [[1, 1, 5, 1, 5, 5]]})
    stamps = [coco(file, tmp_path, masks).stamps([0])[0] for masks in (False, False, True)]
    file.write_text(file.read_text().replace("[1, 2, 3, 4]", "[1, 2, 3, 5]"))
    assert stamps[0] == stamps[1]
    assert len({*stamps, coco(file, tmp_path).stamps([0])[0]}) == 3
