"""Whatever is taken from one view lines up, and is the same on every route."""

import io
import logging
import pickle
from functools import partial

import numpy as np
import pytest
from nvidia import dali
from nvidia.dali import fn, types
from PIL import Image, ImageOps

from dali_adapters.core import Loader, SampleError, pipeline_def, vision
from dali_adapters.core._dali import internals
from dali_adapters.core._dali.vision import fields
from dali_adapters.core._images.formats import decoded
from dali_adapters.core._images.shrinking import shrink
from dali_adapters.core._images.shrunk import Shrunk

CROPS = ["random", "center", "fit", None]
SIZE = (48, 64)


def exif_of(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


@pytest.fixture(scope="module")
def scenes(encode):
    """Black images with a white box, and that box as a box, as its corners and as a mask."""
    rng, samples = np.random.default_rng(0), []
    for number in range(12):
        width, height = rng.integers(90, 200, 2)
        x0, y0 = rng.integers(10, 35, 2)
        x1, y1 = (width, height) - rng.integers(10, 35, 2)
        mask = np.zeros((height, width), np.uint8)
        mask[y0:y1, x0:x1] = 7
        image = Image.fromarray((mask > 0) * np.uint8(255)).convert("RGB")
        sample = {
            "image": encode(image, "PNG" if number % 3 == 0 else "JPEG", quality=95),
            "boxes": np.array([[x0, y0, x1, y1]], np.float32),
            "labels": np.array([number]),
            "points": np.array([[x0, y0, 2], [x1, y1, 1]], np.float32),
            "mask": encode(Image.fromarray(mask), "PNG"),
        }
        samples.append(sample)
    return samples


def everything(sample, crop="random", node=lambda field: field, **options):
    view = vision.view(node(sample["image"]), SIZE, crop=crop, flip=True)
    boxes, labels = view.boxes(sample["boxes"], sample["labels"])
    return {
        "image": view.image(**options),
        "boxes": boxes,
        "labels": labels,
        "points": view.points(sample["points"]),
        "mask": view.mask(sample["mask"]),
    }


def rows_of(samples, graph, batch_size=12, **options):
    return [
        dict(zip(batch, row, strict=True))
        for batch in Loader(samples, graph=graph, batch_size=batch_size, **options)
        for row in zip(*batch.values(), strict=True)
    ]


def assert_lined_up(row):
    x, y = np.meshgrid(np.arange(SIZE[1]) + 0.5, np.arange(SIZE[0]) + 0.5)
    [[x0, y0, x1, y1]] = row["boxes"]
    depth = np.minimum(np.minimum(x - x0, x1 - x), np.minimum(y - y0, y1 - y))
    assert set(row["mask"][depth > 0.01]) == {7}
    assert not row["mask"][depth < -0.01].any()
    assert row["image"][depth > 1.5].min() > 200
    assert row["image"][depth < -1.5].max(initial=0) < 55
    corners = np.sort(row["points"][:, :2].clip(0, SIZE[::-1]), 0)
    np.testing.assert_allclose(corners.ravel(), row["boxes"][0], atol=1e-4)
    assert row["points"][:, 2].tolist() == [2, 1]


@pytest.mark.parametrize("crop", CROPS)
def test_pixels_boxes_points_and_masks_line_up(scenes, crop):
    rows = rows_of(scenes, partial(everything, crop=crop))
    for row in rows:
        assert_lined_up(row)
    assert {row["points"][0, 0] > row["points"][1, 0] for row in rows} == {False, True}


def test_a_view_is_the_same_at_any_batch_size_rank_count_and_resume(scenes):
    expected = rows_of(scenes, everything)
    np.testing.assert_equal(rows_of(scenes, everything, 5, workers=0), expected)
    ranks = [row for n in range(2) for row in rows_of(scenes, everything, 2, shard=(n, 2))]
    np.testing.assert_equal(sorted(ranks, key=lambda row: row["labels"][0]), expected)
    first, second = (Loader(scenes, graph=everything, batch_size=n) for n in (4, 8))
    next(iter(first))
    second.load_state_dict(first.state_dict())
    np.testing.assert_equal(list(next(iter(second))["mask"]), [row["mask"] for row in expected[4:]])


def in_a_branch(sample, **options):
    if sample["labels"][0] >= 0:
        result = everything(sample, **options)
    else:
        result = everything(sample, **options)
    return result


@pytest.mark.parametrize("crop", CROPS)
@pytest.mark.parametrize("route", ["computed", "branch", "debug"])
def test_every_route_on_the_cpu_gives_the_same_bits(scenes, crop, route, caplog):
    options = {"crop": crop, "interpolation": "bicubic", "layout": "CHW", "mean": 0.5}
    graph = in_a_branch if route == "branch" else everything
    graph = partial(graph, **options, **({"node": fn.copy} if route == "computed" else {}))
    with caplog.at_level(logging.WARNING):
        rows = rows_of(scenes, graph, debug=route == "debug")
    np.testing.assert_equal(rows, rows_of(scenes, partial(everything, **options)))
    assert not caplog.records


def test_a_view_serves_branches_and_computed_annotations(scenes):
    def graph(sample):
        view = vision.view(sample["image"], SIZE, crop="random", flip=True)
        if sample["labels"][0] >= 6:
            image, mask = view.image(), view.mask(sample["mask"])
        else:
            image, mask = view.image(), view.mask(fn.copy(sample["mask"]))
        return {"image": image, "mask": mask, "boxes": view.boxes(sample["boxes"] * 1)}

    for row, expected in zip(rows_of(scenes, graph), rows_of(scenes, everything), strict=True):
        np.testing.assert_equal(row, {name: expected[name] for name in row})


@pytest.mark.parametrize("define", [pipeline_def, dali.pipeline_def], ids=["ours", "nvidia"])
@pytest.mark.parametrize("conditionals", [False, True])
def test_a_view_works_in_a_pipeline(scenes, define, conditionals):
    def column(name):
        leaves = [sample[name] for sample in scenes]
        return [np.frombuffer(x, np.uint8) if isinstance(x, bytes) else x for x in leaves]

    @define(batch_size=12, num_threads=1, device_id=None, seed=1, enable_conditionals=conditionals)
    def pipeline():
        sample = {name: fn.external_source([column(name)], cycle=True) for name in scenes[0]}
        return tuple(everything(sample).values())

    for row in zip(*pipeline().run(), strict=True):
        assert_lined_up(dict(zip(scenes[0], map(np.array, row), strict=True)))


@pytest.mark.parametrize("crop", CROPS)
@pytest.mark.parametrize("node", [lambda field: field, fn.copy], ids=["field", "computed"])
def test_the_gpu_operators_take_the_same_geometry(scenes, monkeypatch, crop, node):
    """They run on the CPU here, so this checks how they are wired, and not nvJPEG."""
    fill = {"fill": (10, 20, 30)} if crop == "fit" else {}
    graph = partial(everything, crop=crop, node=node, interpolation="bicubic", **fill)
    expected = rows_of(scenes, graph)
    monkeypatch.setattr(fields, "uses_gpu", lambda pipeline: True)
    gaps = []
    for row, other in zip(rows_of(scenes, graph), expected, strict=True):
        gaps.append(np.abs(row.pop("image").astype(int) - other.pop("image")).mean())
        np.testing.assert_equal(row, other)
    assert 0 < max(gaps) < 1


@pytest.mark.parametrize("subsampling", [0, 1, 2])
@pytest.mark.parametrize("node", [lambda field: field, fn.copy], ids=["field", "computed"])
def test_further_views_change_no_pixel_of_the_first(picture, encode, subsampling, node):
    def graph(count, encoded):
        encoded = node(encoded)
        if count == 1:
            return [vision.decode(encoded, 32, crop="random")]
        return [vision.view(encoded, 32, crop="random").image() for _ in range(count)]

    files = [encode(picture(n, (150, 110)), subsampling=subsampling) for n in range(30)]
    [[alone]], [views] = (Loader(files, graph=partial(graph, n), batch_size=30) for n in (1, 3))
    assert np.array_equal(views[0], alone)
    assert len({view.tobytes() for view in views}) == 3


def test_the_views_of_one_field_share_one_decode(picture, encode, monkeypatch):
    decodes, run = [], internals.operators.run_operator

    def spy(*arguments):
        outputs = run(*arguments)
        decodes.extend(len(batch) for batch in outputs if batch.layout() == "HWC")
        return outputs

    def graph(encoded):
        return [vision.decode(encoded, size, crop="random") for size in (32, 32, 8, 8)]

    monkeypatch.setattr(internals.operators, "run_operator", spy)
    list(Loader([encode(picture())] * 6, graph=graph, batch_size=6))
    assert sum(decodes) == 6


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
@pytest.mark.parametrize(
    ("original", "crop_pct", "resized_to", "corner"),
    [
        ((500, 375), 0.875, (341, 256), (58, 16)),
        ((333, 500), 0.95, (235, 352), (6, 64)),
        ((100, 60), 1, (373, 224), (74, 0)),
        ((640, 427), 224 / 232, (347, 232), (62, 4)),
    ],
)
def test_a_centre_crop_is_the_middle_of_the_resized_image(
    picture, encode, interpolation, original, crop_pct, resized_to, corner
):
    data = encode(picture(1, original))
    whole = Image.open(io.BytesIO(data)).resize(resized_to, Image.Resampling[interpolation.upper()])
    expected = whole.crop((*corner, corner[0] + 224, corner[1] + 224))
    decode = partial(vision.decode, size=224, crop_pct=crop_pct, interpolation=interpolation)
    [[pixels]] = Loader([data], graph=decode, batch_size=1)
    assert np.abs(pixels.astype(int) - expected).max() <= 1
    assert np.array_equal(decode(data), pixels)


def test_a_fit_is_the_whole_image_centred_and_padded(picture):
    image = picture(1, (90, 40))
    view = vision.view(image, (50, 45), crop="fit")
    expected = Image.new("RGB", (45, 50), (1, 2, 3))
    expected.paste(image.resize((45, 20), Image.Resampling.BILINEAR), (0, 15))
    assert np.abs(view.image(fill=(1, 2, 3)).astype(int) - expected).max() <= 1
    assert view.boxes([[-10, -10, 100, 100]]).tolist() == [[0, 15, 45, 35]]
    mask = view.mask(np.ones((40, 90), np.int64), fill=-1)
    assert mask[:, 0].tolist() == [-1] * 15 + [1] * 20 + [-1] * 15
    with pytest.raises(ValueError, match="fill=-1 does not fit"):
        view.mask(np.ones((40, 90), np.uint8), fill=-1)


@pytest.mark.parametrize("node", [lambda field: field, fn.copy], ids=["field", "computed"])
def test_boxes_out_of_view_go_with_their_rows(node):
    def graph(sample):
        view = vision.view(sample["image"], 50, crop_pct=0.5)
        masks = view.mask(sample["masks"])
        return view.boxes(node(sample["boxes"]), sample["crowd"], masks, min_visible=0.2)

    boxes = [[0, 0, 25, 99], [30, 30, 40, 50], [0, 30, 30, 40], [15, 30, 35, 40], [40, 40, 40, 60]]
    full = {
        "image": np.zeros((100, 100), np.uint8),
        "boxes": np.array(boxes),
        "crowd": np.array([0, 0, 0, 1, 0], bool),
        "masks": np.arange(5, dtype=np.uint8)[:, None, None] * np.ones((100, 100), np.uint8),
    }
    empty = {name: value if name == "image" else value[:0] for name, value in full.items()}
    [(boxes, crowd, masks)] = Loader([full, empty], graph=graph, batch_size=2)
    assert boxes[0].tolist() == [[5, 5, 15, 25], [0, 5, 10, 15]]
    assert (crowd[0].tolist(), masks[0][:, 0, 0].tolist()) == ([False, True], [1, 3])
    assert [(x[1].shape, x[1].dtype) for x in (boxes, crowd, masks)] == [
        ((0, 4), np.float32),
        ((0,), bool),
        ((0, 50, 50), np.uint8),
    ]


@pytest.mark.parametrize("dtype", ["float16", "float64", "uint8", "int64"])
def test_no_type_costs_boxes_or_points_their_precision(dtype):
    view = vision.view(np.zeros((60, 80), np.uint8), (60, 2001), crop=None)
    boxes = view.boxes(np.array([[0, 0, 60, 60]], dtype))
    assert (boxes.dtype, boxes.tolist()) == (np.float32, [[0, 0, 1500.75, 60]])
    assert view.points(np.array([60, 60, 7], dtype)).tolist() == [1500.75, 60, 7]
    with pytest.raises(ValueError, match="float32 would change"):
        view.points([60, 60, 2**24 + 1])


MASKS = {
    "palette": lambda values, encode: encode(with_palette(values), "PNG"),
    "pil": lambda values, encode: with_palette(values),
    "16 bits": lambda values, encode: encode(Image.fromarray(values.astype(np.uint16)), "PNG"),
    "array": lambda values, encode: values.astype(np.int64),
}


def with_palette(values):
    image = Image.fromarray(values)
    image.putpalette(bytes(range(255, -1, -1)) * 3)
    return image


@pytest.mark.parametrize("form", MASKS)
@pytest.mark.parametrize("size", [(20, 33), (90, 120)])
@pytest.mark.parametrize("node", [lambda field: field, fn.copy], ids=["field", "computed"])
def test_a_mask_is_pillows_nearest_neighbour(picture, encode, form, size, node):
    def graph(sample):
        return vision.view(node(sample[0]), size, crop=None).mask(sample[1])

    values = np.random.default_rng(0).integers(0, 21, (60, 80), np.uint8)
    [[mask]] = Loader([(encode(picture()), MASKS[form](values, encode))], graph=graph, batch_size=1)
    assert np.array_equal(
        mask, Image.fromarray(values).resize(size[::-1], Image.Resampling.NEAREST)
    )


@pytest.mark.parametrize(("dtype", "fill"), [("uint8", -1), ("int64", 2**70), ("float16", 1e6)])
def test_a_fill_that_a_masks_type_cannot_hold_is_refused(dtype, fill):
    view = vision.view(np.zeros((2, 4), np.uint8), 4, crop="fit")
    with pytest.raises(ValueError, match=f"does not fit the mask's type, {dtype}"):
        view.mask(np.zeros((2, 4), dtype), fill=fill)


def test_a_bilevel_mask_is_zeros_and_ones(encode):
    mask = encode(Image.fromarray(np.eye(4, dtype=bool)), "PNG")
    assert vision.view(mask, 4, crop=None).mask(mask).tolist() == np.eye(4).tolist()


@pytest.mark.parametrize(
    ("field", "spoil", "message"),
    [
        ("mask", lambda encode: encode(Image.new("L", (9, 5)), "PNG"), r"shape \(5, 9\), but"),
        ("mask", lambda encode: encode(Image.new("RGB", (9, 5)), "PNG"), "one channel"),
        ("mask", lambda encode: b"junk", "not an image"),
        ("boxes", lambda _: np.array([[30, 30, 5, 5]], np.float32), "x0 <= x1"),
        ("boxes", lambda _: np.array([[0, 0, np.nan, 5]], np.float32), "x0 <= x1"),
        ("boxes", lambda _: np.ones((1, 5), np.float32), r"shape \(n, 4\)"),
        ("labels", lambda _: np.array([1, 2]), "a row for each box"),
        ("points", lambda _: np.ones((2, 1), np.float32), "start with x and y"),
    ],
)
def test_annotations_that_do_not_fit_make_a_bad_sample(scenes, encode, field, spoil, message):
    samples = [*scenes[:3], {**scenes[3], field: spoil(encode)}, *scenes[4:]]
    with pytest.raises(SampleError, match=f"sample 3 .*{message}"):
        rows_of(samples, everything)
    expected = rows_of(scenes, everything)
    np.testing.assert_equal(rows_of(samples, everything, max_errors=1), expected[:3] + expected[4:])


@pytest.mark.parametrize("upright", [True, False])
@pytest.mark.parametrize("form", ["JPEG", "PNG", "pil", "shrunk"])
def test_upright_says_whether_exif_turns_the_image(picture, encode, upright, form):
    def graph(image):
        view = vision.view(image, 40, crop="random", upright=upright)
        return view.image(), view.points(types.Constant(np.array([7.0, 9.0]), device="cpu"))

    kind = "PNG" if form == "PNG" else "JPEG"
    files = [encode(picture(n), kind, exif=exif_of(n)) for n in range(1, 9)]
    images = [Image.open(io.BytesIO(data)) for data in files]
    leaves = {"pil": images, "shrunk": list(map(decoded, files))}.get(form, files)
    pixels = [np.asarray(ImageOps.exif_transpose(x) if upright else x) for x in images]
    np.testing.assert_equal(*(list(Loader(x, graph=graph, batch_size=8)) for x in (leaves, pixels)))


def shrunk(data, encode=None):
    image = decoded(data)
    pixels = shrink(data, min(image.height, image.width) * 3 // 4, None).data
    pixels.flags.writeable = False
    stored = encode(Image.fromarray(pixels), quality=95) if encode else pixels
    return Shrunk(stored, image.width, image.height, image.orientation)


@pytest.mark.parametrize("route", ["cpu", "gpu", "branch"])
@pytest.mark.parametrize("crop", CROPS)
def test_an_image_that_was_stored_shrunk_keeps_its_coordinates(
    scenes, encode, monkeypatch, route, crop
):
    forms = [lambda data: data, shrunk, partial(shrunk, encode=encode)] * 4
    samples = [{**s, "image": form(s["image"])} for s, form in zip(scenes, forms, strict=True)]
    expected = rows_of(scenes, partial(everything, crop=crop))
    monkeypatch.setattr(fields, "uses_gpu", lambda pipeline: route == "gpu")
    graph = partial(in_a_branch if route == "branch" else everything, crop=crop)
    for row, other in zip(
        rows_of(pickle.loads(pickle.dumps(samples)), graph), expected, strict=True
    ):
        assert np.abs(row.pop("image").astype(int) - other.pop("image")).mean() < 6
        np.testing.assert_equal(row, other)


def test_outside_a_graph_a_view_gives_the_same_arrays_at_once(scenes):
    def graph(sample):
        view = vision.view(sample["image"], SIZE)
        image = vision.normalize(view.image(interpolation="bicubic"))
        return {
            "image": image,
            "boxes": view.boxes(sample["boxes"]),
            "m": view.mask(sample["mask"]),
        }

    for sample, row in zip(scenes, rows_of(scenes, graph), strict=True):
        result = graph(sample)
        np.testing.assert_allclose(result.pop("image"), row.pop("image"), atol=1e-6)
        np.testing.assert_equal(result, row)


@pytest.mark.parametrize("crop", ["center", "fit", None])
def test_area_and_ratio_warn_where_they_are_ignored(picture, crop):
    with pytest.warns(UserWarning, match='are for crop="random"') as caught:
        vision.decode(picture(), 8, crop=crop, area=(0.5, 1))
    assert caught[0].filename == __file__
