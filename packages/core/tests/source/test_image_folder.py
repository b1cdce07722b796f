import os
import pickle
import subprocess
import sys
import unicodedata
from pathlib import Path

import numpy as np
import pytest

from dali_adapters.core._source.files.image_folder import image_folder

pytestmark = pytest.mark.filterwarnings("error")


def make(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(os.fsencode(name))
    return root


def listing(source):
    return [
        (Path(source.path_of(i)).relative_to(source.root).as_posix(), source.label_of(i))
        for i in range(len(source))
    ]


def test_a_sample_holds_the_files_bytes_a_python_int_and_the_path(tmp_path):
    source = image_folder(make(tmp_path, "cat/a.jpg", "dog/b.png"))
    assert source.classes == ["cat", "dog"]
    assert list(source) == [
        {"image": b"cat/a.jpg", "label": 0, "path": str(tmp_path / "cat/a.jpg")},
        {"image": b"dog/b.png", "label": 1, "path": str(tmp_path / "dog/b.png")},
    ]
    assert type(source[0]["label"]) is int
    assert source[-1] == source[np.int64(1)]
    with pytest.raises(IndexError, match="2 is out of range for 2 files"):
        source[2]


def test_classes_and_files_sort_by_code_point_as_in_torchvision(tmp_path):
    names = ["10/b.jpg", "9/a.jpg", "Zebra/B.jpg", "Zebra/a.jpg", "ant/z.jpg", "ant/a/a.jpg"]
    source = image_folder(make(tmp_path, *reversed(names)))
    assert source.classes == ["10", "9", "Zebra", "ant"]
    assert listing(source) == list(zip(names, [0, 1, 2, 2, 3, 3], strict=True))


@pytest.mark.parametrize(
    "clutter",
    [
        ".ipynb_checkpoints/a-checkpoint.jpg",
        "cat/.ipynb_checkpoints/a-checkpoint.jpg",
        "__MACOSX/cat/._a.jpg",
        "cat/._a.jpg",
        "cat/.DS_Store",
        "cat/Thumbs.db",
        "cat/@eaDir/a.jpg/SYNOPHOTO_THUMB_M.jpg",
        "$RECYCLE.BIN/old.jpg",
        "cat/a.json",
        "README",
        "labels.csv",
    ],
)
def test_clutter_changes_nothing(tmp_path, clutter):
    source = image_folder(make(tmp_path, "cat/a.jpg", "dog/b.jpg", clutter))
    assert listing(source) == [("cat/a.jpg", 0), ("dog/b.jpg", 1)]
    assert source.classes == ["cat", "dog"]


def test_nested_images_and_any_letter_case_are_included(tmp_path):
    names = ["cat/A.JPG", "cat/b.Gif", "cat/2020/may/c.jpeg", "cat/d.jpg/e.WEBP"]
    assert listing(image_folder(make(tmp_path, *names))) == [(name, 0) for name in names]


def test_a_hidden_root_is_listed(tmp_path):
    assert len(image_folder(make(tmp_path / ".cache", "cat/a.jpg"))) == 1


@pytest.mark.parametrize("form", ["NFC", "NFD"])
def test_labels_and_order_are_the_same_however_the_file_system_spells_accents(tmp_path, form):
    names = ["fox/f.jpg", "fox/é.jpg", "éclair/a.jpg", "кот/б.jpg", "猫/一.jpg"]
    names = [unicodedata.normalize(form, name) for name in names]
    source = image_folder(make(tmp_path, *names))
    assert source.classes == ["fox", "éclair", "кот", "猫"]
    assert listing(source) == list(zip(names, [0, 0, 1, 2, 3], strict=True))
    assert [sample["image"].decode() for sample in source] == names


def test_the_locale_changes_nothing(tmp_path):
    make(tmp_path, "猫/一.jpg", "é/a.jpg", "Z/a.jpg")
    program = (
        "import sys; from dali_adapters.core._source.files.image_folder import image_folder;"
        "s = image_folder(sys.argv[1]); print(ascii((s.classes, [x['image'] for x in s])))"
    )
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    output = subprocess.check_output(
        [sys.executable, "-c", program, tmp_path], env=os.environ | ascii_only, text=True
    )
    source = image_folder(tmp_path)
    assert output.strip() == ascii((source.classes, [sample["image"] for sample in source]))


def test_a_name_that_is_not_utf8_is_read(tmp_path):
    assert image_folder(make(tmp_path, os.fsdecode(b"cat/\xe9.jpg")))[0]["image"] == b"cat/\xe9.jpg"


def test_links_to_files_folders_and_classes_are_followed(tmp_path):
    store = make(tmp_path / "store", "one.jpg", "more/b.jpg", "dogs/c.jpg")
    root = make(tmp_path / "root", "cat/a.jpg")
    (root / "cat/one.jpg").symlink_to(store / "one.jpg")
    (root / "cat/more").symlink_to(store / "more")
    (root / "dog").symlink_to(store / "dogs")
    assert [(sample["image"], sample["label"]) for sample in image_folder(root)] == [
        (b"cat/a.jpg", 0),
        (b"one.jpg", 0),
        (b"more/b.jpg", 0),
        (b"dogs/c.jpg", 1),
    ]


@pytest.mark.parametrize(
    ("link", "target"),
    [
        ("cat/here", "."),
        ("cat/up", ".."),
        ("cat/above", "../.."),
        ("cat/dogs", "../dog"),
        ("dog/cats", "../cat"),
        ("again", "."),
        ("itself", "itself"),
        ("bird", "/nowhere"),
    ],
)
def test_a_looping_or_broken_link_is_reported_and_repeats_nothing(tmp_path, link, target):
    root = make(tmp_path, "root/cat/a.jpg", "root/dog/b.jpg", "outside.jpg") / "root"
    (root / link).symlink_to(target)
    with pytest.warns(UserWarning, match=f"left out links .*'{link}'"):
        source = image_folder(root)
    assert listing(source) == [("cat/a.jpg", 0), ("dog/b.jpg", 1)]


def test_a_broken_link_to_an_image_fails_by_name_when_read(tmp_path):
    (make(tmp_path, "cat/a.jpg") / "cat/b.jpg").symlink_to("gone.jpg")
    with pytest.raises(FileNotFoundError, match="cat/b.jpg"):
        image_folder(tmp_path)[1]


def test_a_pipe_is_not_listed_since_reading_it_would_hang(tmp_path):
    os.mkfifo(make(tmp_path, "cat/a.jpg") / "cat/b.jpg")
    assert len(image_folder(tmp_path)) == 1


def test_an_empty_class_keeps_its_label_and_is_reported(tmp_path):
    (make(tmp_path, "ant/a.jpg", "cat/c.jpg") / "bee").mkdir()
    with pytest.warns(UserWarning, match="no images in 'bee'"):
        source = image_folder(tmp_path)
    assert source.classes == ["ant", "bee", "cat"]
    assert listing(source) == [("ant/a.jpg", 0), ("cat/c.jpg", 2)]


def test_a_validation_folder_that_lacks_a_class_keeps_the_training_labels(tmp_path):
    train = image_folder(make(tmp_path / "train", "ant/a.jpg", "bee/b.jpg", "cat/c.jpg"))
    valid = image_folder(make(tmp_path / "valid", "cat/c.jpg"), classes=train.classes)
    assert (valid.classes, listing(valid)) == (train.classes, [("cat/c.jpg", 2)])


@pytest.mark.parametrize(
    ("classes", "error", "message"),
    [
        (["cat"], ValueError, "has images in 'dog', but classes holds only 'cat'"),
        (["cat", "dog", "cat"], ValueError, "'cat' more than once"),
        ({"cat": 1, "dog": 0}, ValueError, "not in label order"),
        ({"cat", "dog"}, TypeError, "in label order, not a set"),
        ("cat", TypeError, "in label order, not a str"),
        ([0, 1], TypeError, "must hold strings"),
    ],
)
def test_classes_that_could_mislabel_are_refused(tmp_path, classes, error, message):
    with pytest.raises(error, match=message):
        image_folder(make(tmp_path, "cat/a.jpg", "dog/b.jpg"), classes=classes)


def test_a_flat_folder_has_no_labels(tmp_path):
    source = image_folder(make(tmp_path, "b.jpg", "a.jpg"))
    assert (source.classes, listing(source)) == ([], [("a.jpg", None), ("b.jpg", None)])


def test_images_beside_the_class_folders_are_reported(tmp_path):
    with pytest.warns(UserWarning, match="left out 1 images that are in no class folder"):
        assert listing(image_folder(make(tmp_path, "a.jpg", "cat/b.jpg"))) == [("cat/b.jpg", 0)]


def test_a_file_of_unknown_kind_is_reported_and_can_be_included(tmp_path):
    make(tmp_path, "cat/a.jpg", "cat/b.HEIC")
    with pytest.warns(UserWarning, match="'cat/b.HEIC'.*extensions="):
        assert len(image_folder(tmp_path)) == 1
    assert listing(image_folder(tmp_path, extensions="heic")) == [("cat/b.HEIC", 0)]


def test_a_wrong_root_says_what_to_do(tmp_path):
    make(tmp_path, "list.txt")
    with pytest.raises(FileNotFoundError, match="there is no folder .*missing"):
        image_folder(tmp_path / "missing")
    with pytest.raises(NotADirectoryError, match="use file_list"):
        image_folder(tmp_path / "list.txt")
    with pytest.raises(FileNotFoundError, match="found no images in"):
        image_folder(tmp_path)


def test_the_source_survives_pickling_and_a_change_of_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(make(tmp_path, "photos/cat/a.jpg"))
    source = pickle.loads(pickle.dumps(image_folder("photos")))
    monkeypatch.chdir("/")
    assert source[0]["image"] == b"photos/cat/a.jpg"


def test_a_file_that_arrives_in_pieces_is_read_whole(tmp_path, monkeypatch):
    source, read = image_folder(make(tmp_path, "cat/a.jpg")), os.read
    monkeypatch.setattr(os, "read", lambda descriptor, _: read(descriptor, 2))
    assert source[0]["image"] == b"cat/a.jpg"
