"""What `cached` gives, and when it asks its source."""

import dataclasses
import io
import os
import pickle
from collections import OrderedDict
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from PIL import Image, ImageOps

from dali_adapters.core import (
    Loader,
    SampleError,
    cached,
    columns,
    concat,
    file_list,
    image_folder,
    mix,
    split,
)


class Counted:
    def __init__(self, items):
        self.items, self.reads = items, []

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        self.reads.append(index)
        return self.items[index]


class Pair(NamedTuple):
    left: object
    right: object


@dataclasses.dataclass(frozen=True)
class Doubled:
    value: int

    def __post_init__(self):
        object.__setattr__(self, "value", 2 * self.value)


@pytest.fixture
def photos(tmp_path, picture):
    for index in range(6):
        folder = tmp_path / "photos" / "ab"[index % 2]
        folder.mkdir(parents=True, exist_ok=True)
        picture(index, (80 + index, 60)).save(folder / f"{index}.jpg")
    return image_folder(tmp_path / "photos")


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "cache"


def cold_and_warm(sample, folder, **options):
    """The sample as a first run gives it, and as a later one does without its source."""
    options = {"image": None, "key": "1"} | options
    return cached([sample], folder, **options)[0], cached([...], folder, **options)[0]


def pixels(source):
    return [np.asarray(sample["image"]).tolist() for sample in source]


def size_of(folder):
    return sum(path.stat().st_size for path in folder.iterdir())


def test_each_sample_is_read_once_by_all_runs_together(folder):
    source = Counted([{"x": index} for index in range(20)])
    assert cached(source, folder, image=None, key="1")[-3] == {"x": 17}
    for _ in range(2):
        kept = cached(source, folder, image=None, key="1")
        batches = Loader(kept, batch_size=6, shuffle=True)
        assert sorted(x for batch in batches for x in batch["x"].tolist()) == list(range(20))
    assert sorted(source.reads) == list(range(20))


def test_it_is_a_source_like_the_one_that_it_wraps(photos, folder):
    kept = cached(photos, folder, short_side=16)
    assert (len(kept), kept.classes, kept.label_of(4)) == (6, ["a", "b"], 1)
    assert kept.path_of(-1) == photos.path_of(5)
    assert [(s["label"], s["path"]) for s in kept] == [(s["label"], s["path"]) for s in photos]
    assert pixels(kept[1:3] + kept[:1]) == pixels([kept[1], kept[2], kept[0]])
    assert pixels(pickle.loads(pickle.dumps(kept))) == pixels(kept)
    with pytest.raises(IndexError):
        kept[6]


def test_a_state_passes_between_the_source_and_its_cache(photos, folder):
    with Loader(photos, batch_size=2, shuffle=True) as plain:
        batches = iter(plain)
        next(batches)
        state, rest = plain.state_dict(), [batch["path"] for batch in batches]
    with Loader(cached(photos, folder), batch_size=2, shuffle=True) as resumed:
        resumed.load_state_dict(state)
        assert [batch["path"] for batch in resumed] == rest


@pytest.mark.parametrize(
    ("size", "short_side", "kept"),
    [
        ((80, 60), 30, (40, 30)),
        ((60, 85), 20, (20, 28)),
        ((80, 60), 61, (80, 60)),
        ((80, 60), None, (80, 60)),
        ((300, 2), 1, (150, 1)),
    ],
)
def test_an_image_is_shrunk_and_never_enlarged(size, short_side, kept, folder, picture, encode):
    original = picture(0, size)
    sample = {"image": encode(original, "PNG")}
    expected = np.asarray(original.resize(kept, Image.Resampling.BILINEAR), int)
    for each in cold_and_warm(sample, folder, image="image", short_side=short_side):
        assert (each["image"].width, each["image"].height) == size
        assert np.asarray(each["image"]).shape == expected.shape
        assert np.abs(np.asarray(each["image"]) - expected).max() <= 1


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
@pytest.mark.parametrize("orientation", [1, 3, 6])
def test_a_jpeg_is_kept_upright_in_rgb(mode, orientation, tmp_path, folder, picture):
    exif = Image.Exif()
    exif[0x0112] = orientation
    picture().convert(mode).save(path := tmp_path / "photo.jpg", exif=exif)
    with Image.open(path) as image:
        expected = np.asarray(ImageOps.exif_transpose(image).convert("RGB"))
    for each in cold_and_warm((path.read_bytes(), 3), folder, image=0):
        np.testing.assert_array_equal(np.asarray(each[0]), expected)
        assert (each[0].orientation, each[1]) == (orientation, 3)


@pytest.mark.parametrize(
    "options", [{"subsampling": 0}, {"subsampling": 1}, {"subsampling": 2}, {"progressive": True}]
)
@pytest.mark.parametrize("is_damaged", [False, True])
def test_a_jpeg_has_the_pixels_that_pillow_gives(options, is_damaged, folder, picture, encode):
    data = encode(picture(0, (83, 61)), **options)
    data = data[:-100] + data[-2:] if is_damaged else data
    [kept] = cached([data], folder, image="", key="1")
    np.testing.assert_array_equal(np.asarray(kept), np.asarray(Image.open(io.BytesIO(data))))


def test_a_quality_keeps_fewer_bytes_of_nearly_the_same_image(photos, tmp_path):
    whole, small = cached(photos, tmp_path / "1"), cached(photos, tmp_path / "2", quality=90)
    cold = pixels(small)
    assert cold == pixels(small)
    for exact, near in zip(pixels(whole), cold, strict=True):
        assert 0 < np.abs(np.subtract(exact, near)).mean() < 5
    assert size_of(tmp_path / "2") < size_of(tmp_path / "1") / 3


def test_the_image_may_be_nested_or_be_the_sample(folder, picture):
    for each in cold_and_warm({"a": {"b": picture()}}, folder, image="a.b", short_side=6):
        assert np.asarray(each["a"]["b"]).shape == (6, 8, 3)
    for each in cold_and_warm(np.asarray(picture()), folder, image="", short_side=6):
        assert np.asarray(each).shape == (6, 8, 3)


LEAVES = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(-(2**80), 2**80),
    st.floats(),
    st.complex_numbers(),
    st.text(st.characters(exclude_categories=())),
    st.binary(),
    st.just(Path("a/b.jpg")),
    hnp.arrays(hnp.scalar_dtypes(), hnp.array_shapes(min_dims=0, min_side=0, max_side=3)),
    st.sampled_from([np.float64(0.5), np.uint8(3), np.True_, np.array(["a", "bc"])]),
)
KEYS = st.one_of(st.text(max_size=3), st.integers(0, 9), st.tuples(st.integers(0, 9)))
SAMPLES = st.recursive(
    LEAVES,
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(KEYS, inner),
    max_leaves=6,
)


@settings(max_examples=50)
@given(sample=SAMPLES)
def test_plain_data_come_back_with_their_types(sample, tmp_path_factory):
    for each in cold_and_warm(sample, tmp_path_factory.mktemp("cache")):
        assert repr(each) == repr(sample)


def test_arrays_are_the_readers_own(folder):
    kept = cached([np.arange(6).reshape(2, 3).T], folder, image=None, key="1")
    for _ in range(3):
        array = kept[0]
        assert array.tolist() == [[0, 3], [1, 4], [2, 5]]
        array += 1


def test_a_class_is_learnt_from_the_first_sample_of_each_run(folder):
    source = Counted([Pair(Doubled(index), OrderedDict(a=1)) for index in range(4)])
    for _ in range(2):
        samples = list(cached(source, folder, image=None, key="1"))
        assert samples == source.items
        assert {type(sample) for sample in samples} == {Pair}
    assert source.reads == [0, 1, 2, 3, 0]


@pytest.mark.parametrize("mode", ["P", "1", "I;16", "RGBA", "F"])
def test_another_pil_image_is_kept_as_it_is(mode, folder, picture):
    mask = picture().convert("L").convert(mode) if mode != "P" else picture().quantize(5)
    for each in cold_and_warm({"mask": mask}, folder):
        assert (each["mask"].mode, each["mask"].size) == (mode, mask.size)
        assert (each["mask"].tobytes(), each["mask"].getpalette()) == (
            mask.tobytes(),
            mask.getpalette(),
        )


def _cycle(link):
    cycle = []
    cycle.append(link(cycle))
    return cycle


@pytest.mark.parametrize(
    ("value", "named"),
    [
        (range(3), "a range"),
        ({1}, "a set"),
        (np.ma.array([1], mask=[1]), "a MaskedArray that is no plain array"),
        (np.array([None]), "an array of object"),
        (_cycle(lambda inner: (inner,)), "containers that are nested too deep"),
        (_cycle(lambda inner: inner), "containers that are nested too deep"),
    ],
)
def test_what_would_need_a_pickle_is_refused_and_never_skipped(value, named, folder):
    kept = cached([{"x": 1}, {"x": value}], folder, image=None, key="1")
    with pytest.raises(TypeError, match=f"sample 1 holds {named}, which cached cannot keep"):
        list(Loader(kept, batch_size=2, max_errors=1))


def test_a_changed_file_is_read_again_even_with_its_size_and_time(tmp_path, folder, picture):
    (tmp_path / "a").mkdir()
    picture(0).save(path := tmp_path / "a" / "photo.bmp")
    kept = cached(image_folder(tmp_path), folder)
    assert pixels(kept) == [np.asarray(picture(0)).tolist()]
    before = path.stat()
    picture(1).save(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert pixels(kept) == [np.asarray(picture(1)).tolist()]


def test_a_link_that_leads_to_a_twin_file_is_followed(tmp_path, folder):
    twins = [tmp_path / f"{number}.bin" for number in range(20)]
    for number, twin in enumerate(twins):  # Most of them in one tick of the clock.
        twin.write_bytes(bytes([number]))
    (tmp_path / "list.txt").write_text("link.jpg 0\n")
    for number, twin in enumerate(twins):
        (link := tmp_path / "link.jpg").symlink_to(twin)
        [sample] = cached(file_list(tmp_path / "list.txt"), folder, image=None)
        assert sample["image"] == bytes([number])
        link.unlink()


def test_an_item_that_changes_while_it_is_read_is_not_kept(folder):
    class Growing(Counted):
        def __getitem__(self, index):
            self.items.insert(0, "new")
            return self.items[index]

    assert cached(Growing(["old"]), folder, image=None, key="1")[0] == "new"
    assert cached(["old"], folder, image=None, key="1")[0] == "old"


def test_changed_labels_and_order_are_followed(photos, tmp_path, folder):
    for rows in ([(0, 1), (1, 2)], [(1, 7), (0, 1)]):
        (tmp_path / "list.txt").write_text("".join(f"{photos.path_of(i)} {n}\n" for i, n in rows))
        source = file_list(tmp_path / "list.txt")
        assert list(cached(source, folder, image=None)) == list(source)


def test_a_file_that_is_added_costs_only_its_own_record(photos, folder, picture):
    list(cached(photos, folder))
    before = size_of(folder)
    picture(9).save(Path(photos.root, "a", "!first.jpg"))
    list(cached(image_folder(photos.root), folder))
    assert 0 < size_of(folder) - before < before / 5


def test_other_arguments_in_one_folder_do_not_mix(photos, tmp_path, folder):
    choices = [{}, {"short_side": 9}, {"short_side": 9, "quality": 50}, {"quality": 60}]
    for number, options in enumerate(choices):
        alone = cached(photos, tmp_path / str(number), **options)
        assert pixels(cached(photos, folder, **options)) == pixels(alone)
    assert [cached([key], folder, image=None, key=key)[0] for key in "ab"] == ["a", "b"]


def test_parts_and_mixes_under_one_key_do_not_mix(folder):
    numbers, others = list(range(8)), list(range(100, 108))
    for source in [*split(numbers, [0.5, 0.5]), concat(numbers, others)]:
        assert list(cached(source, folder / "1", image=None, key="1")) == list(source)
    mixed = mix([numbers, others], [3, 1], length=8)
    plain = Loader(mixed, batch_size=8)
    kept = Loader(cached(mixed, folder / "2", image=None, key="1"), batch_size=8)
    epochs = [[next(iter(list(loader))).tolist() for _ in range(3)] for loader in (plain, kept)]
    assert epochs[0] == epochs[1]
    assert epochs[0][0] != epochs[0][1]


def test_our_combined_files_need_no_key(photos, folder):
    source = split(photos + photos, [0.5, 0.5])[0]
    assert list(cached(source, folder, image=None)) == list(source)


@pytest.mark.parametrize("fault", ["cut", "gone"])
def test_a_bad_sample_is_named_and_not_kept(fault, photos, folder):
    path = Path(photos.path_of(2))
    good = path.read_bytes()
    path.write_bytes(good[:700]) if fault == "cut" else path.unlink()
    kept = cached(photos, folder)
    for _ in range(2):
        with pytest.raises(SampleError) as caught:
            list(Loader(kept, batch_size=6))
        assert (caught.value.index, caught.value.path) == (2, str(path))
    assert "83% kept" in repr(kept)
    path.write_bytes(good)
    assert np.asarray(kept[2]["image"]).shape == (60, 84, 3)


def test_repr_tells_how_full_it_is_and_how_large_it_will_be(folder):
    source = [bytes(50_000)] * 40
    kept = cached(source, folder, image=None, key="1")
    assert f"40 samples, 0% kept in {str(folder)!r}, 0 B of about 2.00 MB>" in repr(kept)
    assert not folder.exists()
    list(kept[:10])
    assert f"25% kept in {str(folder)!r}, 503 kB of about 2.00 MB>" in repr(kept)
    limited = cached(source, folder, image=None, key="1", limit=10**6)
    assert "2.00 MB but limited to 1.00 MB>" in repr(limited)


class Varying(Counted):
    def set_epoch(self, epoch):
        pass


@pytest.mark.parametrize(
    ("source", "options", "error", "message"),
    [
        ([1], {"key": None}, ValueError, "the data of a list change; pass key="),
        (columns([1]), {"key": None}, ValueError, "pass key="),
        (concat([1], (2,)), {"key": None}, ValueError, "the data of a list"),
        ([1], {"key": 3}, TypeError, "key must be a str"),
        (iter([1]), {}, TypeError, "is a stream"),
        ("photos", {}, TypeError, "pass image_folder"),
        (Varying([1]), {}, TypeError, "has set_epoch"),
        ([1], {"short_side": 0}, ValueError, "short_side must be at least 1"),
        ([1], {"short_side": 2.5}, TypeError, "short_side must be an int"),
        ([1], {"quality": 101}, ValueError, "from 1 to 100"),
        ([1], {"image": None, "quality": 90}, ValueError, "image is None"),
        ([1], {"image": ["a"]}, TypeError, "the name of a field"),
        ([1], {"limit": "2GB"}, TypeError, "limit must be an int"),
        ([1], {"folder": "s3://bucket/cache"}, ValueError, "must be on a disk"),
        ([1], {"folder": __file__}, NotADirectoryError, "is a file"),
        ([{"jpg": b""}], {}, TypeError, r"has the fields \['jpg'\]; name one of them"),
    ],
)
def test_bad_arguments_say_what_to_do(source, options, error, message, folder):
    with pytest.raises(error, match=message):
        cached(source, **{"folder": folder, "key": "1"} | options)[0]
