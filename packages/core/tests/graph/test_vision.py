import io
import struct
import zlib
from functools import partial

import numpy as np
import pytest
from nvidia.dali import fn, pipeline_def, types
from PIL import Image, ImageOps

from dali_adapters.core import Loader, SampleError, image_folder, limits, vision
from dali_adapters.core._dali import internals
from dali_adapters.core._dali.availability import gpu_count
from dali_adapters.core._dali.vision import fields

BILINEAR = Image.Resampling.BILINEAR
NORMALISE = {"mean": vision.IMAGENET_MEAN, "std": vision.IMAGENET_STD}


def decoded(files, size, node=lambda encoded: encoded, **options):
    def graph(encoded):
        return vision.decode(node(encoded), size, **options)

    [batch] = Loader(files, graph=graph, batch_size=len(files))
    return batch


def upright(data):
    return ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert("RGBA").convert("RGB")


def distance(pixels, image):
    return np.abs(pixels.astype(float) - np.asarray(image)).mean()


@pytest.mark.parametrize("original", [(640, 427), (224, 224), (50, 90)])
@pytest.mark.parametrize("size", [(224, 224), (96, 160)])
def test_without_a_crop_the_pixels_are_pillows(picture, encode, original, size):
    data = encode(picture(1, original))
    [pixels] = decoded([data], size, crop=None)
    assert (pixels.shape, pixels.dtype) == ((*size, 3), np.uint8)
    assert distance(pixels, upright(data).resize(size[::-1], BILINEAR)) < 1


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_the_centre_crop_is_of_the_upright_image(picture, encode, orientation, kind):
    exif = Image.Exif()
    exif[0x0112] = orientation
    data = encode(picture(2, (320, 256)), kind, exif=exif)
    image = upright(data)
    left, top = (image.width - 224) // 2, (image.height - 224) // 2
    expected = image.crop((left, top, left + 224, top + 224)).resize((112, 112), BILINEAR)
    assert distance(decoded([data], 112)[0], expected) < 1


def test_the_centre_crop_has_the_shape_of_the_result(picture, encode):
    data = encode(picture(2, (320, 256)))
    assert distance(decoded([data], (140, 280))[0], upright(data).crop((20, 58, 300, 198))) < 1


def test_random_crops_keep_to_area_and_ratio_and_half_are_mirrored(encode):
    y, x = np.mgrid[:200, :250].astype(np.uint8)
    data = encode(Image.fromarray(np.dstack([x, y, y])), "BMP")
    options = {"crop": "random", "flip": True, "area": (0.2, 0.4), "ratio": (1.2, 1.5)}
    crops = decoded([data] * 200, 256, **options).astype(int)
    across = crops[:, 0, -1, 0] - crops[:, 0, 0, 0]
    widths, heights = abs(across) + 1, crops[:, -1, 0, 1] - crops[:, 0, 0, 1] + 1
    areas, ratios = widths * heights / (200 * 250), widths / heights
    assert (areas.min(), areas.max()) == pytest.approx((0.2, 0.4), abs=0.01)
    assert (ratios.min(), ratios.max()) == pytest.approx((1.2, 1.5), abs=0.03)
    assert 75 < (across < 0).sum() < 125


def test_a_large_batch_draws_what_small_ones_do(picture, encode):
    files, options = [encode(picture())] * 600, {"size": 4, "crop": "random", "flip": True}
    small = Loader(files, graph=partial(vision.decode, **options), batch_size=70)
    assert np.array_equal(decoded(files, **options), np.concatenate(list(small)))


@pytest.mark.parametrize("layout", ["HWC", "CHW"])
@pytest.mark.parametrize(
    ("options", "dtype", "tolerance"),
    [
        ({}, np.uint8, 0),
        ({"dtype": np.float32}, np.float32, 0),
        (NORMALISE, np.float32, 1e-5),
        ({**NORMALISE, "dtype": types.FLOAT16}, np.float16, 2e-3),
        ({"mean": 0.5}, np.float32, 1e-6),
    ],
)
def test_layout_type_and_normalisation(picture, encode, layout, options, dtype, tolerance):
    files = [encode(picture(seed)) for seed in range(6)]
    expected = decoded(files, (10, 14), flip=True)
    if "mean" in options:
        expected = (expected / 255 - options["mean"]) / options.get("std", 1)
    batch = decoded(files, (10, 14), flip=True, layout=layout, **options)
    assert batch.dtype == dtype
    batch = batch.transpose(0, 2, 3, 1) if layout == "CHW" else batch
    np.testing.assert_allclose(batch, expected, atol=tolerance, rtol=0)


FORMS = {
    "cmyk": lambda image: (image.convert("CMYK"), "JPEG", {}),
    "gray": lambda image: (image.convert("L"), "JPEG", {}),
    "progressive": lambda image: (image, "JPEG", {"progressive": True}),
    "alpha": lambda image: (Image.merge("RGBA", [*image.split(), image.convert("L")]), "PNG", {}),
    "gray alpha": lambda image: (image.convert("LA"), "PNG", {}),
    "bilevel": lambda image: (image.convert("1"), "PNG", {}),
    "palette": lambda image: (image.quantize(), "PNG", {"transparency": b"\x80\x00"}),
    "gif": lambda image: (image, "GIF", {"save_all": True, "append_images": [image.rotate(90)]}),
    "webp": lambda image: (image, "WEBP", {}),
    "bmp": lambda image: (image, "BMP", {}),
    "tiff": lambda image: (image, "TIFF", {}),
}


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("form", FORMS)
def test_what_pillow_takes_is_decoded_as_pillow_would(picture, encode, form):
    image, kind, options = FORMS[form](picture(3))
    data = encode(image, kind, **options)
    assert distance(decoded([data], (60, 80), crop=None)[0], upright(data)) < 1


def without_segment(jpeg, marker):
    at = jpeg.index(marker)
    return jpeg[:at] + jpeg[at + 2 + int.from_bytes(jpeg[at + 2 : at + 4], "big") :]


ODD_JPEGS = {
    "cmyk without adobe": lambda save: without_segment(save("CMYK"), b"\xff\xee"),
    "ycck": lambda save: save("CMYK").replace(b"Adobe\0d\0\0\0\0\0", b"Adobe\0d\0\0\0\0\2"),
    "without jfif": lambda save: without_segment(save("RGB"), b"\xff\xe0"),
    "named rgb": lambda save: (
        without_segment(save("RGB", subsampling=0), b"\xff\xe0")
        .replace(b"\3\1\x11\0\2\x11\1\3\x11\1", b"\3R\x11\0G\x11\1B\x11\1")
        .replace(b"\3\1\0\2\x11\3\x11", b"\3R\0G\x11B\x11")
    ),
    "orientation after a damaged entry": lambda save: save(
        "RGB",
        exif=b"Exif\0\0II*\0"
        + struct.pack("<IH" + "HHII" * 2 + "I", 8, 2, 0x010F, 2, 9, 999, 0x0112, 3, 1, 6, 0),
    ),
    "orientation as a long": lambda save: save(
        "RGB", exif=b"Exif\0\0II*\0" + struct.pack("<IHHHIII", 8, 1, 0x0112, 4, 1, 6, 0)
    ),
}


@pytest.mark.filterwarnings("ignore::UserWarning:PIL")
@pytest.mark.parametrize("form", ODD_JPEGS)
def test_a_jpeg_with_an_unusual_header_has_pillows_pixels(picture, encode, form):
    data = ODD_JPEGS[form](lambda mode, **options: encode(picture(3).convert(mode), **options))
    expected = upright(data)
    assert np.array_equal(decoded([data], expected.size[::-1], crop=None)[0], expected)


@pytest.mark.filterwarnings("ignore::UserWarning:PIL")
@pytest.mark.parametrize("kind", ["PNG", "WEBP", "JPEG"])
@pytest.mark.parametrize(
    "block", [b"junk", b"II*\0", b"II*\0\xff\xff\xff\x7f", b"MM\0*\0\0\0\x08\xff"]
)
def test_a_damaged_exif_block_turns_nothing(picture, encode, kind, block):
    files = [encode(picture(), kind, exif=b"Exif\0\0" + block), encode(picture(), kind)]
    assert np.array_equal(*decoded(files, (60, 80), crop=None))


@pytest.mark.parametrize(
    "values",
    [
        np.array([[0, 0.5, 1]], np.float32),
        np.array([[0, 0.5, 1.2]], np.float32),
        np.array([[-50, 0, 50]], np.float32),
        np.array([[0, np.nan, 200]], np.float32),
        np.array([[0, 100, 4000]], np.int32),
    ],
)
def test_values_that_are_no_levels_make_a_bad_sample(encode, values):
    with pytest.raises(SampleError, match="does not say which is white"):
        decoded([encode(Image.fromarray(values), "TIFF")], 2)


def test_16_bits_are_scaled_and_not_clipped(encode):
    data = encode(Image.fromarray(np.array([[0, 0x8000, 0xFFFF]], np.uint16)), "PNG")
    assert decoded([data], (1, 3), crop=None)[0, 0, :, 1].tolist() == [0, 128, 255]


def test_a_jpeg_with_harmless_damage_is_decoded(picture, encode):
    data = encode(picture(3))
    tables = data.index(b"\xff\xc4")
    variants = [
        data + b"trailer",
        data[:tables] + b"\0\0" + data[tables:],
        data[:-2] + b"\0" * 99 + data[-2:],
    ]
    for pixels in decoded(variants, (60, 80), crop=None):
        assert distance(pixels, upright(data)) < 1


@pytest.mark.parametrize("crop", ["random", "center", None])
@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_extreme_shapes(encode, crop, kind):
    sizes = [(1, 1), (10_000, 3), (3, 10_000)]
    files = [encode(Image.new("RGB", size, (200, 100, 50)), kind) for size in sizes]
    assert np.abs(decoded(files * 3, 16, crop=crop) - np.array([200, 100, 50])).max() <= 2


@pytest.mark.parametrize(("side", "expected"), [(16, 24), (2400, 1)])
@pytest.mark.parametrize("crop", ["random", "center", None])
@pytest.mark.parametrize("flip", [False, True])
def test_a_worker_holds_many_small_crops_or_one_large_one(
    encode, monkeypatch, side, expected, crop, flip
):
    held = []
    run = internals.operators.run_operator

    def spy(*arguments):
        outputs = run(*arguments)
        held.extend(len(batch) for batch in outputs if batch.layout() == "HWC")
        return outputs

    monkeypatch.setattr(internals.operators, "run_operator", spy)
    files = [encode(Image.new("RGB", (side, side)))] * (2 * expected + 2)
    area = {"area": (0.9, 1)} if crop == "random" else {}
    graph = partial(vision.decode, size=8, crop=crop, flip=flip, **area)
    list(Loader(files, graph=graph, batch_size=24, workers=1))
    assert (max(held), sum(held)) == (expected, len(files))


def test_pil_images_and_pixels_are_taken_as_they_are(picture):
    image = picture(4)
    for leaf in (image, np.asarray(image)):
        assert np.array_equal(decoded([leaf], (60, 80), crop=None)[0], image)


@pytest.mark.parametrize("debug", [False, True])
def test_a_lazy_pil_image_keeps_palette_and_orientation_in_every_view(picture, encode, debug):
    exif = Image.Exif()
    exif[0x0112] = 6
    data = encode(picture(4).quantize(), "PNG", exif=exif)

    def graph(image):
        return [vision.decode(image, (80, 60), crop=None) for _ in range(2)]

    options = {"graph": graph, "batch_size": 20, "last_batch": "pad", "workers": 4, "debug": debug}
    [views] = Loader([data], read=lambda data: Image.open(io.BytesIO(data)), **options)
    assert all(distance(view, upright(data)) == 0 for view in views)


def test_gray_pixels_and_32_bit_images_keep_their_levels(encode):
    pixels = np.array([[0, 100, 255]], np.uint8)
    for leaf in (pixels, *(encode(Image.fromarray(pixels).convert(m), "TIFF") for m in "IF")):
        assert decoded([leaf], (1, 3), crop=None)[0, 0, :, 1].tolist() == [0, 100, 255]


def test_an_orientation_in_xmp_alone_is_treated_as_pillow_treats_it(picture, encode):
    jpeg, xmp = encode(picture(5)), b'http://ns.adobe.com/xap/1.0/\0<x tiff:Orientation="3"/>'
    data = jpeg[:2] + b"\xff\xe1" + struct.pack(">H", len(xmp) + 2) + xmp + jpeg[2:]
    assert distance(decoded([data], (60, 80), crop=None)[0], upright(data)) < 1


def test_computed_bytes_give_the_same_pixels_as_a_field(picture, encode):
    files = [encode(picture(seed), kind) for seed, kind in enumerate(["JPEG", "GIF", "JPEG"] * 3)]
    options = {"crop": "random", "flip": True, "layout": "CHW", **NORMALISE}
    assert np.array_equal(decoded(files, 20, fn.copy, **options), decoded(files, 20, **options))


def test_a_branch_decodes_only_its_own_samples(picture, encode):
    def graph(sample):
        if sample["is_image"]:
            image = vision.decode(sample["data"], 4)
        else:
            image = types.Constant(np.zeros((4, 4, 3), np.uint8), layout="HWC")
        return image

    rows = [{"is_image": True, "data": encode(picture())}, {"is_image": False, "data": b"text"}]
    [batch] = Loader(rows, graph=graph, batch_size=2)
    assert [bool(image.any()) for image in batch] == [True, False]


def test_it_works_in_a_stock_pipeline(picture, encode):
    data = encode(picture())

    @pipeline_def(batch_size=1, num_threads=1, device_id=None)
    def pipeline():
        return vision.decode(fn.external_source(lambda: [np.frombuffer(data, np.uint8)]), 8)

    assert np.array_equal(pipeline().run()[0].as_array(), decoded([data], 8))


@pytest.mark.parametrize("crop", ["random", "center", None])
def test_the_gpu_operators_give_the_same_crops_and_flips(picture, encode, monkeypatch, crop):
    """They run on the CPU here, so this checks how they are wired, and not nvJPEG."""
    files = [
        encode(picture(seed, (200, 150)), kind) for seed, kind in enumerate(["JPEG", "GIF"] * 4)
    ]
    options = {"crop": crop, "flip": True, "layout": "CHW", "mean": 0.5, "std": 0.25}
    tuned = decoded(files, (32, 40), **options)
    monkeypatch.setattr(fields, "uses_gpu", lambda pipeline: True)
    levels = np.abs(decoded(files, (32, 40), **options) - tuned).mean((1, 2, 3)) * 0.25 * 255
    assert (levels > 0).all()
    assert (levels < 1).all()


@pytest.mark.gpu
@pytest.mark.skipif(not gpu_count(), reason="needs a GPU")
def test_on_a_gpu_the_pixels_are_close_to_the_cpus(picture, encode):
    files = [encode(picture(seed, (200, 150))) for seed in range(8)]
    options = {"crop": "random", "flip": True}

    def graph(encoded):
        return vision.decode(encoded, 32, **options)

    [batch] = Loader(files, graph=graph, batch_size=8, framework="cupy", device="cuda")
    assert distance(batch.get(), decoded(files, 32, **options)) < 2


def png_header(width, height):
    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n\0\0\0\r" + header + struct.pack(">I", zlib.crc32(header))


def with_size(jpeg, side):
    at = jpeg.index(b"\xff\xc0") + 5
    return jpeg[:at] + struct.pack(">HH", side, side) + jpeg[at + 4 :]


DAMAGE = {
    "junk": (lambda jpeg: b"<html>not found</html>", "not an image"),
    "empty": (lambda jpeg: b"", "empty"),
    "truncated": (lambda jpeg: jpeg[: len(jpeg) * 9 // 10], "truncated"),
    "huge png": (lambda jpeg: png_header(30_000, 30_000), "30000 x 30000 .* limit of 268435456"),
    "huge jpeg": (lambda jpeg: with_size(jpeg, 30_000), "30000 x 30000 .* limit of 268435456"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_bad_file_is_named_or_skipped_alone(tmp_path, picture, encode, damage):
    def graph(sample):
        return {**sample, "image": vision.decode(sample["image"], 8, crop="random", flip=True)}

    (tmp_path / "cat").mkdir()
    for number in range(8):
        (tmp_path / "cat" / f"{number}.jpg").write_bytes(encode(picture(number)))
    [clean] = Loader(image_folder(tmp_path), graph=graph, batch_size=8)
    spoil, cause = DAMAGE[damage]
    bad = tmp_path / "cat" / "5.jpg"
    bad.write_bytes(spoil(bad.read_bytes()))

    with pytest.raises(SampleError, match=rf"sample 5 \(.*5.jpg\) failed with .*{cause}"):
        list(Loader(image_folder(tmp_path), graph=graph, batch_size=8))
    loader = Loader(image_folder(tmp_path), graph=graph, batch_size=8, max_errors=1)
    [batch] = loader
    assert batch["path"] == [path for path in clean["path"] if path != str(bad)]
    assert np.array_equal(batch["image"], np.delete(clean["image"], 5, axis=0))
    assert [(sample.index, sample.path) for sample in loader.skipped] == [(5, str(bad))]


@pytest.mark.parametrize("policy", ["partial", "pad"])
def test_a_failure_inside_dalis_own_operators_costs_one_row(picture, encode, policy):
    def graph(sample):
        image = fn.decoders.image_random_crop(sample["image"])
        return {"image": fn.resize(image, size=[6, 6]), "n": sample["n"] * 1}

    def rows(loader):
        return {
            int(n): image.tobytes()
            for batch, info in loader
            for n, image in zip(batch["n"][info.mask], batch["image"][info.mask], strict=True)
        }

    samples = [{"image": encode(picture(n)), "n": n} for n in range(11)]
    options = {"graph": graph, "batch_size": 3, "last_batch": policy, "with_info": True}
    clean = rows(Loader(samples, **options))
    for n in (0, 3, 4, 5, 10):
        samples[n]["image"] = b"junk"
    for world in (1, 2):
        ranks = [Loader(samples, max_errors=5, shard=(r, world), **options) for r in range(world)]
        assert {n: image for rank in ranks for n, image in rows(rank).items()} == {
            n: clean[n] for n in (1, 2, 6, 7, 8, 9)
        }


def test_an_operator_that_fails_on_every_sample_is_not_hidden():
    loader = Loader([np.ones(2)] * 6, graph=lambda x: x[5], batch_size=3, max_errors=100)
    with pytest.raises(SampleError, match="All 6 samples so far have failed"):
        list(loader)


def test_the_pixel_limit_can_be_changed(picture, encode, monkeypatch):
    monkeypatch.setattr(limits, "max_pixels", 80 * 60 - 1)
    for kind in ("JPEG", "PNG", "GIF"):
        with pytest.raises(SampleError, match=r"limits.max_pixels"):
            decoded([encode(picture(), kind)], 8)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": 0}, "size must be"),
        ({"size": (1, 2, 3)}, "size must be"),
        ({"crop": "centre"}, "crop must be"),
        ({"layout": "NCHW"}, "layout must be"),
        ({"flip": 0.5}, "flip must be"),
        ({"mean": [124, 116, 104]}, "units of 0 to 1"),
        ({"std": 0}, "must not be zero"),
        ({"area": (0.5, 2)}, "area must be"),
        ({"ratio": 1}, "ratio must be"),
        ({"mean": 0.5, "dtype": "uint8"}, "dtype with mean or std"),
        ({"crop": "random", "crop_pct": 0.9}, "would ignore it"),
        ({"crop_pct": 87.5}, "crop_pct must be"),
        ({"fill": 114}, "would ignore it"),
        ({"crop": "fit", "fill": 0.5}, "fill must be"),
        ({"interpolation": "cubic"}, "interpolation must be"),
        ({"decoder_options": {"use_fast_idct": True}}, "decoder_options takes"),
        ({"flip": True}, "only inside `graph`"),
        ({"encoded": "cat.jpg"}, "takes the bytes of an image file"),
    ],
)
def test_a_wrong_argument_is_named(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        vision.decode(**{"encoded": b"", "size": 8, **options})
