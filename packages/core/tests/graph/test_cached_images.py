"""`vision` on the images of a cache."""

import numpy as np
import pytest
import simplejpeg
from PIL import Image

from dali_adapters.core import Loader, SampleError, cached, image_folder, vision


@pytest.fixture
def photos(tmp_path, picture):
    (tmp_path / "photos" / "a").mkdir(parents=True)
    for index in range(12):
        image = picture(index, (120 + 7 * index, 150))
        image = image.convert("L") if index == 5 else image
        image.save(tmp_path / "photos" / "a" / f"{index:02}.{'jpg' if index % 4 else 'png'}")
    return image_folder(tmp_path / "photos")


def augment(sample):
    return {**sample, "image": vision.decode(sample["image"], 32, crop="random", flip=True)}


def loader_of(source, **options):
    return Loader(source, graph=augment, **{"batch_size": 5, "shuffle": True} | options)


def epoch_of(source, **options):
    with loader_of(source, **options) as loader:
        return np.concatenate([batch["image"] for batch in loader])


@pytest.mark.parametrize("quality", [None, 80])
def test_batches_are_the_same_cold_warm_and_at_the_limit(quality, photos, tmp_path):
    def kept(name, **options):
        return cached(photos, tmp_path / name, short_side=64, quality=quality, **options)

    cold = epoch_of(kept("whole"))
    assert "100% kept" in repr(kept("whole"))
    np.testing.assert_array_equal(epoch_of(kept("whole"), batch_size=3, workers=0), cold)
    limit = sum(path.stat().st_size for path in (tmp_path / "whole").iterdir()) * 2 // 3
    for _ in range(2):
        np.testing.assert_array_equal(epoch_of(kept("part", limit=limit)), cold)
    assert " 0% kept" not in repr(kept("part")) and "100% kept" not in repr(kept("part"))


JPEGS = [{"subsampling": n} for n in (0, 1, 2)] + [{"progressive": True}, {"quality": 30}]


@pytest.mark.parametrize("short_side", [None, 9, 37, 64, 100])
def test_what_is_not_kept_has_the_bits_of_what_is(short_side, tmp_path, encode):
    rng, samples = np.random.default_rng(short_side or 0), []
    for index in range(60):
        shape = rng.integers(1, 6 if index < 6 else 200, 2)
        image = Image.fromarray(rng.integers(0, 256, (*shape, 3), np.uint8))
        file = encode(image.convert("RGB" if index % 7 else "L"), **JPEGS[index % len(JPEGS)])
        samples.append((file if index % 3 or len(file) < 2000 else file[:-30] + file[-2:], index))

    def views(sample):
        return (
            vision.decode(sample[0], 32, crop="random", area=(0.01, 0.3), flip=True),
            vision.decode(sample[0], 20, crop="random", area=(0.01, 0.1), interpolation="bicubic"),
            sample[1],
        )

    def results(**options):
        source = cached(samples, tmp_path, image=0, short_side=short_side, key="1", **options)
        source[0]
        [batch] = Loader(source, graph=views, batch_size=60)
        return [*batch, np.asarray(source[11][0]), vision.decode(source[12][0], 16)]

    for unkept, kept in zip(results(limit=0), results(), strict=True):
        np.testing.assert_array_equal(unkept, kept)


def test_what_is_not_kept_is_not_decoded_whole(photos, tmp_path, monkeypatch):
    source = cached(photos[1:4], tmp_path / "cache", short_side=64, limit=0)
    expected = epoch_of(source)
    monkeypatch.delattr(simplejpeg, "decode_jpeg")
    np.testing.assert_array_equal(epoch_of(source), expected)


def test_a_run_that_resumes_on_an_empty_cache_equals_an_unbroken_one(photos, tmp_path):
    with loader_of(cached(photos, tmp_path / "here", short_side=64)) as loader:
        list(loader)
        batches = iter(loader)
        next(batches)
        state, rest = loader.state_dict(), [batch["image"] for batch in batches]
    with loader_of(cached(photos, tmp_path / "there", short_side=64), batch_size=7) as resumed:
        resumed.load_state_dict(state)
        np.testing.assert_array_equal(next(iter(resumed))["image"], np.concatenate(rest))


@pytest.mark.parametrize(("short_side", "most"), [(None, 1), (100, 4)])
def test_the_crops_are_those_of_the_original(short_side, most, photos, tmp_path):
    kept = epoch_of(cached(photos, tmp_path / "cache", short_side=short_side))
    assert np.abs(kept.astype(int) - epoch_of(photos)).mean(axis=(1, 2, 3)).max() < most


def test_boxes_and_masks_keep_their_coordinates(tmp_path, encode):
    mask = np.zeros((300, 400), np.uint8)
    mask[90:240, 120:320] = 255
    sample = {"image": encode(Image.fromarray(mask), "PNG"), "mask": mask}
    samples = [sample | {"boxes": np.float32([[120, 90, 320, 240]])}] * 8

    def detect(sample):
        view = vision.view(sample["image"], 48, crop="random", area=(0.5, 1), flip=True)
        return view.image(), view.mask(sample["mask"]), view.boxes(sample["boxes"])

    kept = cached(samples, tmp_path, short_side=75, key="1")
    [plain], [shrunk] = (Loader(each, graph=detect, batch_size=8) for each in (samples, kept))
    np.testing.assert_array_equal(shrunk[1], plain[1])
    np.testing.assert_array_equal(shrunk[2], plain[2])
    assert ((shrunk[0][..., 0] > 127) != (shrunk[1].reshape(8, 48, 48) > 0)).mean() < 0.02


@pytest.mark.parametrize("content", [b"", b"<html>", "cut"])
def test_a_bad_image_is_reported_as_without_the_cache(content, photos, tmp_path):
    path = tmp_path / "photos" / "a" / "03.jpg"
    path.write_bytes(path.read_bytes()[:900] if content == "cut" else content)
    kept, messages = cached(photos, tmp_path / "cache"), set()
    for source in (photos, kept, kept):
        with pytest.raises(SampleError, match="sample 3") as caught:
            epoch_of(source)
        messages.add(str(caught.value))
    assert len(messages) == 1
    assert len(epoch_of(kept, max_errors=1)) == 11
