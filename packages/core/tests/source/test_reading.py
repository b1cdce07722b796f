"""Files that are read by the chunk arrive as those that are read one by one."""

import os
import sysconfig

import psutil
import pytest

from dali_adapters.core import file_list
from dali_adapters.core._source.files import reading
from dali_adapters.core._source.files.reading import file_stamps, read_files

compiled = pytest.mark.skipif(
    sysconfig.get_platform() != "linux-x86_64", reason="nothing is compiled on this platform"
)


@pytest.fixture
def files(tmp_path):
    contents = [b"", b"a", b"b", os.urandom(300_000)]
    paths = [tmp_path / f"{number} é" for number in range(len(contents))]
    for path, data in zip(paths, contents, strict=True):
        path.write_bytes(data)
    return list(map(str, paths)), contents


@pytest.mark.parametrize("built", [True, False])
def test_each_file_arrives_whole_and_is_closed(files, built, monkeypatch, tmp_path):
    if not built:
        monkeypatch.setattr(reading, "library", lambda source, **_: None)
    before = psutil.Process().num_fds()
    assert read_files(files[0]) == files[1]
    for path, error in [(tmp_path / "none", FileNotFoundError), (tmp_path, IsADirectoryError)]:
        with pytest.raises(error) as caught:
            read_files([*files[0], str(path)])
        assert caught.value.filename == str(path)
    assert psutil.Process().num_fds() == before


@compiled
def test_ordinary_files_are_not_read_one_by_one(files, monkeypatch):
    monkeypatch.delattr(reading, "read_file")
    assert read_files(files[0][1:]) == files[1][1:]


@compiled
@pytest.mark.parametrize("error", [-1, 1])
def test_a_stale_size_loses_and_adds_nothing(files, monkeypatch, error):
    library = reading.library(reading._SOURCE)
    measure = library.measure

    def stale(names, count, sizes):
        measure(names, count, sizes)
        sizes[0] += error

    monkeypatch.setattr(library, "measure", stale)
    assert read_files(files[0][-1:]) == files[1][-1:]


@pytest.mark.parametrize("labels", [["", ""], [" 4", " 5"], [" 1 2", " 3 4"]])
def test_a_source_gives_the_same_samples_by_the_chunk(tmp_path, labels):
    names = ["é.jpg", tmp_path / "absolute.jpg"]
    for name in names:
        (tmp_path / name).write_bytes(os.fsencode(name))
    rows = "".join(f"{name}{label}\n" for name, label in zip(names, labels, strict=True))
    (tmp_path / "list.txt").write_text(rows, "utf-8")
    source = file_list(tmp_path / "list.txt")
    assert source.__getitems__([1, 0, -1]) == [source[1], source[0], source[1]]
    assert source.__getitems__([]) == []
    with pytest.raises(IndexError):
        source.__getitems__([2])


@pytest.mark.parametrize("built", [True, False])
def test_a_stamp_is_the_size_two_times_and_the_inode(files, built, monkeypatch, tmp_path):
    if not built:
        monkeypatch.setattr(reading, "library", lambda source, **_: None)
    os.utime(files[0][1], ns=(1, 1_234_567_890_123))
    facts = [(s.st_size, s.st_mtime_ns, s.st_ctime_ns, s.st_ino) for s in map(os.stat, files[0])]
    assert [tuple(map(int, stamp.split())) for stamp in file_stamps(files[0])] == facts
    with pytest.raises(FileNotFoundError, match="none"):
        file_stamps([*files[0], str(tmp_path / "none")])
