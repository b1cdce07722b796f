import os
import pickle
import unicodedata
from pathlib import Path

import pytest

from dali_adapters.core._source.files.file_list import file_list

pytestmark = pytest.mark.filterwarnings("error")

CLEAN = [("a.jpg", 0), ("sub/my b.jpg", 1)]
FILES = ["a.jpg", "b.jpg", "c.jpg", "sub/my b.jpg", "é.jpg", "#1.jpg", "x,y.jpg", "m.png", "raw"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    (folder / "sub").mkdir()
    for name in FILES:
        (folder / name).write_text(name)
    return folder


@pytest.fixture
def load(folder):
    def load(content, **options):
        (folder / "list").write_bytes(content if isinstance(content, bytes) else content.encode())
        return file_list(folder / "list", **options)

    return load


def listing(source):
    return [
        (Path(source.path_of(i)).relative_to(source.root).as_posix(), source.label_of(i))
        for i in range(len(source))
    ]


def labels(source):
    return [label for _, label in listing(source)]


def test_a_sample_holds_the_files_bytes_its_label_and_its_path(load, folder):
    source = pickle.loads(pickle.dumps(load("b.jpg 7\na.jpg 3\nb.jpg 7\n")))
    assert [sample["image"] for sample in source] == [b"b.jpg", b"a.jpg", b"b.jpg"]
    assert source[1] == {"image": b"a.jpg", "label": 3, "path": str(folder / "a.jpg")}
    assert source.classes == []


FORMS = {
    "dali": "a.jpg 0\nsub/my b.jpg 1\n",
    "byte-order mark": "\ufeffa.jpg 0\nsub/my b.jpg 1\n",
    "header": "path label\na.jpg 0\nsub/my b.jpg 1\n",
    "header of more words": "file name label\na.jpg 0\nsub/my b.jpg 1\n",
    "comma": "a.jpg,0\nsub/my b.jpg,1",
    "aligned": "a.jpg \t\t 0\n  sub/my b.jpg   1  \n",
    "windows": "a.jpg 0\r\nsub\\my b.jpg 1\r\n\x1a",
    "old mac": "a.jpg,0\rsub/my b.jpg,1\r",
    "excel": "sep=;\nFile Name;Class;;\na.jpg;0;;\n;;;\nsub/my b.jpg;1;;\n;;;\n",
    "title": "Photos, May 2024\n\nDatei,Klasse\na.jpg,0\nsub/my b.jpg,1\n",
    "title alone": "Images\na.jpg,0\nsub/my b.jpg,1\n",
    "pandas index": ",path,label\n0,a.jpg,0\n1,sub/my b.jpg,1\n",
    "pandas unnamed": ",0,1\n5,a.jpg,0\n6,sub/my b.jpg,1\n",
    "r": '"path" "label"\n"1" "a.jpg" 0\n"2" "sub/my b.jpg" 1\n',
    "label first": "0 a.jpg\n1 'sub/my b.jpg'\n",
    "extra columns": 'w,label,note,image\n5,0,"two\nlines, ""quoted""",a.jpg\n6,1,,sub/my b.jpg\n',
    "single quotes": "'a.jpg', '0'\n'sub/my b.jpg', '1'\n",
    "padded": '"a.jpg" , 0 \nsub/my b.jpg\xa0, 1\n',
    "markdown": "| path | label |\n|---|---|\n| a.jpg | 0 |\n| sub/my b.jpg | 1 |\n",
    "comments": "# path size label\na.jpg 9 0\n# b.jpg 9 5\n#c.jpg 9 5\nsub/my b.jpg 9 1\n# end",
    "joined": "path,label\na.jpg,0\n\ufeffpath,label\nsub/my b.jpg,1\n",
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_samples_of_the_clean_list(load, form):
    assert listing(load(FORMS[form])) == CLEAN


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["-1", "4294967297"], {}, [-1, 4294967297]),
        (["007", "\u22122"], {}, [7, -2]),
        (["0.75", "2"], {}, [0.75, 2.0]),
        (["1.0", "1e3"], {}, [1.0, 1000.0]),
        (["0,75", "1,250"], {}, [0.75, 1.25]),
        (["1.234,5", "1\xa0000"], {"decimal": ","}, [1234.5, 1000.0]),
        (["1,234", "5"], {"decimal": "."}, [1234, 5]),
        (["1;2", "3;4"], {}, [[1, 2], [3, 4]]),
        (["[1, 2]", "[]"], {}, [[1, 2], []]),
        (["1 2 3", "4"], {"label_separator": " "}, [[1, 2, 3], [4]]),
        (["dog|cat", "dog"], {"label_separator": "|"}, [[1, 0], [1]]),
        (["['dog', 'big cat']", "['dog']"], {}, [[1, 0], [1]]),
        (["True", "False"], {}, [1, 0]),
        (["", ""], {}, [None, None]),
    ],
)
def test_labels_keep_their_value_and_type(load, cells, options, expected):
    source = load(f"a.jpg;{cells[0]}\nb.jpg;{cells[1]}\n", **options)
    assert repr(labels(source)) == repr(expected)


@pytest.mark.parametrize("heading", ["weight", "Score", "photographer"])
def test_a_label_column_that_is_not_headed_as_one_is_named_in_a_warning(load, heading):
    table = f"id,path,{heading}\n7,a.jpg,0.5\n8,b.jpg,2\n"
    with pytest.warns(UserWarning, match=f"the column '{heading}' gives the labels"):
        assert labels(load(table)) == [0.5, 2]
    assert labels(load(table, label_column=heading)) == [0.5, 2]


@pytest.mark.parametrize("twin", ["cat.", "Cat:", "\uff43\uff41\uff54"])
def test_classes_that_may_be_one_are_named_in_a_warning(load, twin):
    table = f"a.jpg cat\nb.jpg C\nc.jpg C++\nm.png {twin}\n"
    with pytest.warns(UserWarning, match=f"line 4 has the label '{twin}', and line 1 has 'cat'"):
        classes = load(table).classes
    assert labels(load(table, classes=classes)) == [classes.index(c) for c in table.split()[1::2]]


def test_words_become_sorted_classes(load):
    source = load(f"a.jpg dog\nb.jpg chaté\nc.jpg {unicodedata.normalize('NFD', 'chaté')}\n")
    assert (source.classes, labels(source)) == (["chaté", "dog"], [1, 0, 0])


@pytest.mark.parametrize(
    ("cells", "classes", "expected"),
    [
        (["dog", "dog"], ["ant", "dog", "cat"], [1, 1]),
        (["2", "0.0"], ["ant", "dog", "cat"], [2, 0]),
        (["9", "10"], ["10", "9"], [1, 0]),
        (["NA", "7"], ["7", "NA"], [1, 0]),
    ],
)
def test_given_classes_fix_the_labels(load, cells, classes, expected):
    source = load(f"a.jpg {cells[0]}\nb.jpg {cells[1]}\n", classes=classes)
    assert (source.classes, labels(source)) == (classes, expected)


def test_a_list_of_paths_alone_has_no_labels(load):
    names = ["x,y.jpg", "sub/my b.jpg", "#1.jpg", "raw"]
    assert listing(load("\n".join(["path", *names]))) == [(name, None) for name in names]


def test_numbered_label_columns_are_read_in_the_order_of_their_numbers(load):
    assert labels(load("label_10,path,label_2,label_1\n10,a.jpg,2,1\n")) == [[1, 2, 10]]


def test_a_path_with_a_space_far_down_a_dali_list_is_read_whole(load):
    assert listing(load("a.jpg 0\n" * 300 + "sub/my b.jpg 1\n"))[-2:] == CLEAN


AMBIGUOUS = [
    ("path,x,y\na.jpg,1,2\n", 1, {"label_column": ["y", "x"]}, [[2, 1]]),
    ("path,class_id,class_name\na.jpg,4,cat\n", 1, {"label_column": "Class ID"}, [4]),
    ("path,id\na.jpg,4\n", 1, {"label_column": []}, [None]),
    ("7\t1\ta.jpg\n", 1, {"label_column": 1}, [1]),
    ("a.jpg cat train\n", 1, {"label_column": 1}, [0]),
    ("0,a.jpg\n1,b.jpg\n2,c.jpg\n", 1, {"label_column": 0}, [0, 1, 2]),
    ("m.png,a.jpg,3\n", 1, {"path_column": 1}, [3]),
    ("a.jpg;1\nb.jpg;1,234\n", 2, {"decimal": ","}, [1.0, 1.234]),
    ("a.jpg;1\nb.jpg;1.234\n", 2, {"decimal": "."}, [1.0, 1.234]),
    ('a.jpg,1\nb.jpg,"1,2"\n', 2, {"label_separator": ","}, [[1], [1, 2]]),
    ("a.jpg 1\nb.jpg 1\nc.jpg 1 2\n", 3, {"label_separator": " "}, [[1], [1], [1, 2]]),
    ("a.jpg,cat\nb.jpg,cat;dog\n", 2, {"label_separator": ";"}, [[0], [0, 1]]),
    ("a.jpg,A\nb.jpg,7\n", 2, {"classes": ["7", "A"]}, [1, 0]),
    ("a.jpg,a\nb.jpg,A\n", 2, {"classes": ["A", "a"]}, [1, 0]),
    ("a.jpg,EU\nb.jpg,NA\n", 2, {"classes": ["EU", "NA"]}, [0, 1]),
    ("made by export.py\na.jpg\n", 1, {"skip_lines": 1}, [None]),
    (
        "a.jpg,x\nb.jpg,猫\n".encode("shift_jis") + b"c.jpg,\x81\x40x",
        2,
        {"encoding": "sjis"},
        [0, 1, 0],
    ),
]


@pytest.mark.parametrize(("content", "line", "settled", "expected"), AMBIGUOUS)
def test_an_ambiguous_list_names_the_line_and_the_argument_that_settles_it(
    load, content, line, settled, expected
):
    (argument,) = settled
    with pytest.raises(ValueError, match=f"list: line {line} .*{argument}="):
        load(content)
    assert labels(load(content, **settled)) == expected


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("a.jpg,0\nb.jpg,\n", {}, "line 2 has no label"),
        ("a.jpg 0\nb.jpg 0\nc.jpg\n", {}, "line 3 has no label"),
        ("a.jpg,0,nan\nb.jpg,0,1\n", {}, "line 1 has 'nan' for its label"),
        ("a.jpg,cat\nb.jpg,#REF!\n", {}, "line 2 has '#REF!' for its label"),
        ("a.jpg,cat\nb.jpg,cat\t5\n", {}, "line 2 .* control character"),
        (f"a.jpg {2**63}\n", {}, "line 1 .* does not fit in int64"),
        (f"a.jpg 0.5\nb.jpg {2**53 + 1}\n", {}, "line 2 .* does not fit in float64"),
        ("a.jpg 1e999\n", {}, "line 1 .* does not fit in float64"),
        ("a.jpg 75%\n", {}, "line 1 .* not a plain number"),
        ("a.jpg;[1]\nb.jpg;2\n", {}, "line 2 has one label, but other rows have a list"),
        ("a.jpg cow\n", {"classes": ["cat"]}, "line 1 has the label 'cow', which is not among"),
        ("a.jpg -1\n", {"classes": ["cat"]}, "line 1 has the label '-1', which is not among"),
        ("a.jgp,0\nb.jpg,1\n", {}, "line 1 looks like a sample, but 'a.jgp'"),
        ("sub/a,cat\nb.jpg,dog\n", {}, "line 1 looks like a sample, but 'sub/a'"),
        ("a,cat\nb.jpg,cat\n", {}, "line 1 looks like a sample, but 'a'"),
        ("a.jpg;0\nb.jpg,1\nc.jpg,1\n", {}, "line 1 looks like a sample, but 'a.jpg;0'"),
        ("a.jpg,0\n#N/A,1\n", {}, "line 2 should have a path, but '#N/A'"),
        ('a.jpg cat\nb.jpg "cat\n', {}, "line 2 .* spell them alike"),
        ("path,label\nNA,cat\nb.jpg,dog\n", {}, "line 2 looks like a sample, but 'NA'"),
        (",5\nb.jpg,1\n", {}, "line 1 looks like a sample"),
        ("gone,cat\nraw,dog\n", {}, "line 1 looks like a sample, but 'gone'"),
        ("a.jpg,0\n\nTotal,1\n", {}, "line 3 should have a path, but 'Total'"),
        ("a.jpg,0\n,1\n", {}, "line 2 should have a path, but it is empty"),
        ("path,label\na.jpg,0,75\n", {}, "line 2 has 3 cells .* header on line 1 has 2"),
        ("path label\na.jpg big cat\n", {}, "line 2 has 3 cells .* header on line 1 has 2"),
        ("path size label\na.jpg 5 0\nb.jpg 1\n", {}, "line 3 has 2 cells"),
        ('path,label,note\na.jpg,0,\nb.jpg,0,"5\nc.jpg,1,6"\n', {}, "line 3 opens a quote"),
        ("path,label\na.jpg,0\n", {"label_column": "kind"}, "header holds 'path', 'label'"),
        ("a.jpg,0\n", {"label_column": 2}, "label_column=2, but line 1 has columns 0 to 1"),
        ("a.jpg,0\n", {"separator": ", "}, "separator must be one character"),
        ("a.jpg,0\n", {"decimal": "'"}, "decimal must be"),
        ("", {}, "it is empty"),
        ("path,label\n", {}, "no row .* names an image"),
        (b"PK\x03\x04", {}, "workbook .* save the list as CSV"),
        ("é.jpg 0\n".encode() + b"\xe9.jpg 1\n", {}, "line 2 holds the bytes"),
    ],
)
def test_a_broken_list_is_refused_and_no_row_is_lost_in_silence(load, content, options, message):
    with pytest.raises(ValueError, match=message):
        load(content, **options)


def test_a_guessed_encoding_is_announced(load):
    content = "a.jpg 0\né.jpg 1\n".encode("cp1252")
    with pytest.warns(UserWarning, match='line 2 is not UTF-8.*encoding="cp1252"'):
        assert load(content)[1]["image"] == "é.jpg".encode()
    assert load(content, encoding="cp1252")[1]["image"] == "é.jpg".encode()


@pytest.mark.parametrize("name", ["utf-16", "utf-32"])
@pytest.mark.parametrize("order", ["", "-le"])
def test_a_given_encoding_needs_no_byte_order_mark(load, name, order):
    assert listing(load(FORMS["dali"].encode(name + order), encoding=name)) == CLEAN


@pytest.mark.parametrize(("row", "fault"), [(b"\xe9.jpg 1", "the bytes"), (b"\0b.jpg 1", "a zero")])
def test_wrong_bytes_far_down_a_list_are_named_by_their_line(load, row, fault):
    with pytest.raises(ValueError, match=f"line 9001 holds {fault}"):
        load("a.jpg chaté\r\n".encode() * 9000 + row)


def test_a_path_is_found_however_the_list_spells_its_accents(load):
    assert load(unicodedata.normalize("NFD", "é.jpg 0\n"))[0]["image"] == "é.jpg".encode()


def test_paths_start_from_root_unless_they_are_absolute(folder, tmp_path):
    (tmp_path / "list.txt").write_text(f"my b.jpg 0\n{folder / 'a.jpg'} 1\n")
    source = file_list(os.fspath(tmp_path / "list.txt"), folder / "sub")
    assert [sample["image"] for sample in source] == [b"sub/my b.jpg", b"a.jpg"]


def test_a_missing_file_is_a_bad_sample_but_a_wrong_root_is_an_error(load):
    source = load("gone.jpg 0\na.jpg 1\n")
    assert labels(source) == [0, 1]
    with pytest.raises(FileNotFoundError, match="gone.jpg"):
        source[0]
    with pytest.raises(FileNotFoundError, match="such as /nowhere/a.jpg; pass root="):
        load("a.jpg 0\n", root="/nowhere")


def test_a_folder_is_sent_to_image_folder(folder):
    with pytest.raises(IsADirectoryError, match="use image_folder"):
        file_list(folder)
