"""What needs only the standard library. `tests/records` has the formats' writers, and stores."""

import bz2
import gzip
import io
import lzma
import os
import pickle
import random
import struct
import subprocess
import sys
import tarfile
import tracemalloc
import zlib

import google_crc32c
import psutil
import pytest

from dali_adapters.core import (
    Blocks,
    Loader,
    SampleError,
    ShardError,
    cached,
    limits,
    recordio,
    tar_shards,
    tfrecords,
)

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

MAGIC = struct.pack("<I", 0xCED7230A)
EXAMPLE = bytes.fromhex("0a170a150a016112101a0e0a0c" + "ff" * 9 + "01ac02")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "user"))
    return tmp_path


def tar(members, form=tarfile.PAX_FORMAT):
    """An archive of (name, content) or (name, type, target)."""
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w", format=form) as archive:
        for name, *rest in members:
            member, data = tarfile.TarInfo(name), b""
            if len(rest) == 2:
                member.type, member.linkname = rest
            else:
                data = rest[0]
                member.size, member.mtime = len(data), 1.5
            archive.addfile(member, io.BytesIO(data))
    return file.getvalue()


def numbered(numbers):
    pairs = ((f"{n:04}.{end}", b"%d" % n) for n in numbers for end in ("bin", "cls"))
    return tar(pairs, tarfile.GNU_FORMAT)


def write(name, data):
    with open(name, "wb") as file:  # noqa: PTH123
        file.write(data)
    return name


def shards(count=4, each=10, pack=bytes):
    for shard in range(count):
        write(f"s{shard}.tar", pack(numbered(range(shard * each, (shard + 1) * each))))
    return f"s{{0..{count - 1}}}.tar"


def masked(data):
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


def framed(data, length=None):
    length = struct.pack("<Q", len(data) if length is None else length)
    return length + masked(length) + data + masked(data)


def image_record(image, label=0.0, number=0):
    data = struct.pack("<IfQQ", 0, label, number, 0) + image
    return MAGIC + struct.pack("<I", len(data)) + data + bytes(-len(data) % 4)


def labels(source, **options):
    with Loader(source, batch_size=8, **options) as loader:
        return [label for batch in loader for label in batch["cls"].tolist()]


@pytest.mark.parametrize("form", [tarfile.PAX_FORMAT, tarfile.GNU_FORMAT, tarfile.USTAR_FORMAT])
def test_members_become_samples_by_their_names(form):
    long = "d" * 90 + "/" + "é" * 30
    members = [
        ("a.b", tarfile.DIRTYPE, ""),
        ("a.b/c.seg.PNG", b"mask"),
        ("a.b/._c.jpg", b"from macOS"),
        ("a.b/c.cls", b" 7\n"),
        ("README", b"no dot"),
        ("__meta__/x.json", b"{}"),
        (f"{long}.txt", "ü".encode()),
        (f"{long}.txt", b"the same key again"),
        ("../../up.txt.gz", gzip.compress(b"unpacked")),
        ("../../up.pkl", b"cos\nsystem\n"),
        ("soft.jpg", tarfile.SYMTYPE, "a.b/c.seg.PNG"),
        ("hard.jpg", tarfile.LNKTYPE, "a.b/c.seg.PNG"),
        ("hard.bin", b""),
    ]
    source = tar_shards(write("a.tar", tar(members, form)))
    assert list(source) == [
        {"key": "a.b/c", "seg.png": b"mask", "cls": 7},
        {"key": long, "txt": "ü"},
        {"key": long, "txt": "the same key again"},
        {"key": "../../up", "txt.gz": "unpacked", "pkl": b"cos\nsystem\n"},
        {"key": "hard", "jpg": b"mask", "bin": b""},
    ]
    assert source.path_of(-1) == f"{os.path.abspath('a.tar')}#hard"  # noqa: PTH100


def test_joined_archives_are_read_to_the_end():
    assert labels(tar_shards(write("a.tar", numbered([1, 2]) + numbered([3])))) == [1, 2, 3]


def test_fields_choose_and_rename_and_a_sample_without_one_is_bad():
    members = [("a.png", b"A"), ("a.cls", b"1"), ("a.txt", b"\xff"), ("b.jpg", b"B")]
    source = tar_shards(write("a.tar", tar(members)), {"image": "jpg;PNG", "label": "cls"})
    assert source[0] == {"key": "a", "image": b"A", "label": 1}
    with pytest.raises(SampleError, match=r"a\.tar#b\).* no cls for 'label', only jpg"):
        list(Loader(source, batch_size=2))


def test_scattered_members_are_pointed_out_whenever_the_shard_is_opened():
    write("a.tar", tar([("a.jpg", b""), ("b.jpg", b""), ("a.cls", b"1")]))
    for _ in range(2):
        with pytest.warns(UserWarning, match="members of 'a' are not next to each other"):
            tar_shards("a.tar")


def test_shards_are_named_by_braces_globs_and_lists(folder):
    shards(12, 1)
    write("odd [1].tar", numbered([99]))
    assert labels(tar_shards("s{9..11}.tar")) == [9, 10, 11]
    assert labels(tar_shards(["s{3,2}.tar", folder / "odd [1].tar", "s1?.tar"])) == [
        3,
        2,
        99,
        10,
        11,
    ]
    assert labels(tar_shards(f"file://{folder}/s5.tar") + tar_shards("s{0..3}.tar")[2:]) == [
        5,
        2,
        3,
    ]
    assert (
        repr(tar_shards("s*")) == f"<TarShards: 12 samples in {folder}/s0.tar and 11 more shards>"
    )
    with pytest.warns(UserWarning, match="s1.tar is named 2 times"):
        tar_shards(["s1.tar", "s1*"])


@pytest.mark.parametrize(
    ("urls", "error", "message"),
    [
        ("s{0..4}.tar", FileNotFoundError, "no file .*s4.tar"),
        ("t*.tar", FileNotFoundError, "no file matches"),
        (".", IsADirectoryError, "is a folder"),
        ("pipe:touch ran", ValueError, "none is run"),
        ([], ValueError, "urls is empty"),
        ({"s0.tar"}, TypeError, "sorted"),
        ("s{0..3.tar", ValueError, "braces"),
        ("simplecache::http://me:secret@127.0.0.1:1/s0.tar", ValueError, "^(?!.*secret).*chained"),
        pytest.param("s" * 300, OSError, "cannot be read .*too long", id="too long"),
    ],
)
def test_wrong_names_are_refused(urls, error, message):
    shards(4, 1)
    with pytest.raises(error, match=message):
        tar_shards(urls)


def test_the_name_of_the_current_folder_is_no_part_of_a_pattern(folder, monkeypatch):
    for name, number in [("run[1]", 1), ("run1", 2)]:
        (folder / name).mkdir()
        write(f"{name}/a.tar", numbered([number]))
    monkeypatch.chdir("run[1]")
    assert tar_shards("*.tar").shards == [f"{folder}/run[1]/a.tar"]
    with pytest.raises(FileNotFoundError, match=r"there is no file .*run\[1\]/b.tar"):
        tar_shards("{a,b}.tar")


def test_a_gap_in_numbered_shards_is_found_unless_the_pattern_leaves_it_out():
    for number in (0, 1, 3):
        write(f"train.tfrecord-0000{number}-of-00004", framed(EXAMPLE))
    with pytest.raises(FileNotFoundError, match="train.tfrecord-00002-of-00004 is missing"):
        tfrecords("train*")
    assert len(tfrecords("train.tfrecord-0000[01]-*")) == 2


def test_a_short_text_in_place_of_a_tar_is_not_just_called_cut():
    write("a.tar", b"<html>Please log in</html>")
    with pytest.raises(ShardError, match="or is not a tar archive: it has 26 bytes"):
        tar_shards("a.tar")


def test_numbered_shards_may_each_end_in_a_hash_of_their_own():
    for number in (0, 1, 2):
        write(f"train-0000{number}-of-00003-{0xABC**5 + number:016x}.tfrecord", framed(EXAMPLE))
    write(f"test-00001-of-00002-{0xABC**5:016x}.tfrecord", framed(EXAMPLE))
    assert len(tfrecords("train-*.tfrecord")) == 3
    with pytest.raises(FileNotFoundError, match=r"test-00000-of-00002-\*.tfrecord is missing"):
        tfrecords("test-*")


def test_ranks_resume_at_another_count_and_see_each_sample_once():
    source, seen = tar_shards(shards()), []
    options = {"batch_size": 3, "shuffle": Blocks(4, 6)}
    for rank in range(2):
        with Loader(source, shard=(rank, 2), **options) as loader:
            for _, batch in zip(range(2), loader, strict=False):
                seen += batch["cls"].tolist()
            state = loader.state_dict()
    for rank in range(3):
        with Loader(pickle.loads(pickle.dumps(source)), shard=(rank, 3), **options) as loader:
            loader.load_state_dict(state)
            seen += [label for batch in loader for label in batch["cls"].tolist()]
    assert sorted(seen) == list(range(40))


def test_no_file_stays_open():
    before = psutil.Process().num_fds()
    source = tar_shards(shards(30, 2))
    assert sorted(labels(source, shuffle=True)) == list(range(60))
    assert psutil.Process().num_fds() <= before


@pytest.mark.parametrize("cut", [0, 100, 1024, 1540, 4096])
def test_a_cut_tar_is_refused_wherever_it_is_cut(cut):
    with pytest.raises(ShardError, match=r"a\.tar cannot be read: it is cut short"):
        tar_shards(write("a.tar", numbered([1, 2])[:cut]))


@pytest.mark.parametrize(
    ("read", "data", "message"),
    [
        (tar_shards, b"x" * 2000, "not a tar archive"),
        (tar_shards, numbered([1, 2]).replace(b"0002.bin", b"0003.bin"), "2,048 is damaged"),
        (tar_shards, gzip.compress(numbered([1]))[:-9], "gzip stream is cut short"),
        (tar_shards, b"\x28\xb5\x2f\xfd" + bytes(600), "Zstandard"),
        (tfrecords, framed(EXAMPLE)[:-1], "cut short"),
        (tfrecords, framed(EXAMPLE) + b"x" * 30, "length at byte 41 is damaged"),
        (tfrecords, zlib.compress(framed(EXAMPLE))[:-5], "zlib stream is cut short"),
        (tfrecords, framed(b"", length=2**40), "max_record_bytes"),
        (recordio, image_record(b"abc")[:-2], "cut short"),
        (recordio, MAGIC + struct.pack("<I", 2**29), "cut short"),
        (recordio, MAGIC + struct.pack("<I", 2**29 - 1), "max_record_bytes"),
        (recordio, numbered([1]), "not a RecordIO file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_shard_that_cannot_be_indexed_is_named(read, data, message):
    with pytest.raises(ShardError, match=f"shard .*/broken cannot be read: .*{message}"):
        read(write("broken", data))


@pytest.mark.parametrize("change", ["remove", "cut", "rewrite"])
def test_a_shard_that_changes_under_a_source_is_an_error_that_is_never_skipped(change, folder):
    source, path = tar_shards(shards()), folder / "s2.tar"
    if change == "remove":
        path.unlink()
    else:
        path.write_bytes(numbered(range(50, 60))[: 5000 if change == "cut" else None])
        os.utime(path, (1, 1))
    with pytest.raises(ShardError, match=r"s2\.tar has (gone|.*changed)"):
        labels(source, max_errors=100)


def test_a_changed_shard_is_indexed_again_and_no_other_is(folder):
    tar_shards(shards())
    before = {path: path.stat().st_ino for path in folder.glob("user/dali-adapters/indexes/*")}
    write("s1.tar", numbered(range(70, 80)))
    os.utime("s1.tar", (1, 1))
    assert labels(tar_shards("s[01].tar")) == [*range(10), *range(70, 80)]
    assert sum(path.stat().st_ino != inode for path, inode in before.items()) == 1


def test_damage_that_leaves_size_and_time_alone_is_one_bad_sample(folder):
    source, path = tar_shards(shards()), folder / "s1.tar"
    before = path.stat()
    path.write_bytes(path.read_bytes().replace(b"13\0", b"31\0"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    with Loader(source, batch_size=8, max_errors=1) as loader:
        assert sum(len(batch["cls"]) for batch in loader) == 39
        assert [bad.path for bad in loader.skipped] == [f"{path}#0013"]


def test_a_tfrecord_with_a_wrong_checksum_is_one_bad_sample():
    good = framed(EXAMPLE)
    source = tfrecords(write("a", good + good.replace(b"\xac\x02", b"\xad\x02") + good))
    assert [source[index]["a"].tolist() for index in (0, 2)] == [[-1, 300]] * 2
    with pytest.raises(ValueError, match="checksum"):
        source[1]


def test_a_plain_tfrecord_that_starts_like_gzip_is_read_as_plain():
    assert (data := framed(bytes(35_615))).startswith(b"\x1f\x8b")
    assert list(tfrecords(write("a", data), bytes)) == [bytes(35_615)]


def test_lists_that_are_not_packed_read_like_packed_ones():
    ints = bytes.fromhex("0a0e0a0c0a016112071a05080108ac02")
    floats = bytes.fromhex("0a130a110a0162120c120a0d0000803f0d00000040")
    sample = tfrecords(write("a", framed(ints + floats)))[0]
    assert (sample["a"].tolist(), sample["b"].tolist()) == ([1, 300], [1.0, 2.0])


@pytest.mark.parametrize("damage", ["delete", "cut", "flip"])
def test_a_lost_or_damaged_index_is_built_again(damage, folder):
    source = tar_shards(shards(), cache="c")
    for path in folder.glob("c/indexes/*"):
        data = path.read_bytes()
        path.unlink()
        if damage != "delete":
            path.write_bytes(
                data[:200] if damage == "cut" else data.replace(b"\0\x08\0", b"\0\x09\0")
            )
    assert labels(source) == labels(tar_shards("s?.tar", cache="c")) == list(range(40))


def test_processes_that_start_together_share_one_sound_cache(folder):
    program = f"""
import dali_adapters.core as core
source = core.tar_shards({shards(16, 5, gzip.compress)!r}, cache="c")
assert [sample["cls"] for sample in source] == list(range(80))
"""
    started = [subprocess.Popen([sys.executable, "-c", program]) for _ in range(3)]
    assert [process.wait() for process in started] == [0, 0, 0]
    assert [len(list((folder / "c" / part).iterdir())) for part in ("indexes", "unpacked")] == [
        16,
        16,
    ]


def test_an_index_file_serves_copies_elsewhere_and_tells_like_shards_apart(folder):
    for part, first in [("train", 1), ("valid", 2)]:
        for machine in ("here", "there"):
            (folder / machine / part).mkdir(parents=True)
            os.utime(write(f"{machine}/{part}/0.tar", numbered([first])), (5, 5))
    tar_shards("here/*/0.tar", cache="a").save_index("all.index")
    assert labels(tar_shards("there/train/0.tar", cache="b", index="all.index")) == [1]
    os.utime("there/valid/0.tar", (6, 6))
    with pytest.warns(UserWarning, match="all.index lacks 1 of the shards"):
        assert labels(tar_shards("there/*/0.tar", cache="c", index="all.index")) == [1, 2]


def test_an_index_file_replaces_only_another():
    source = tar_shards(shards(2, 1))
    for _ in range(2):
        source.save_index("new/all.index")
    with pytest.raises(FileExistsError, match="s0.tar exists and is not an index"):
        source.save_index("s0.tar")
    assert labels(tar_shards("s?.tar", cache="c", index="new/all.index")) == [0, 1]


@pytest.mark.parametrize("pack", [gzip.compress, bz2.compress, lzma.compress, zlib.compress])
def test_a_compressed_shard_is_told_by_its_content_and_unpacked_once(pack, folder):
    source = tar_shards(shards(2, pack=pack), cache="c")
    copies = {path: path.stat().st_mtime_ns for path in folder.glob("c/unpacked/*")}
    assert sorted(labels(source, shuffle=True)) == list(range(20))
    assert [path.stat().st_mtime_ns for path in copies] == list(copies.values())
    assert len(copies) == 2


def test_a_small_cache_is_kept_within_its_limit_and_an_order_that_thrashes_is_named(folder):
    limit = 2 * len(numbered(range(10)))
    (folder / "c/unpacked").mkdir(parents=True)
    write("c/unpacked/notes.txt", b"")
    source = tar_shards(shards(6, pack=gzip.compress), cache="c", cache_limit=limit)
    assert labels(source) == sorted(labels(source, shuffle=Blocks(10, 1))) == list(range(60))
    for shuffle in (True, Blocks()):
        with pytest.warns(
            UserWarning, match=r"room for only 2 .* shuffle=Blocks\(size=10, lanes=1\)"
        ):
            assert sorted(labels(source, shuffle=shuffle)) == list(range(60))
    assert 0 < sum(path.stat().st_size for path in folder.glob("c/unpacked/*")) <= limit
    assert (folder / "c/unpacked/notes.txt").exists()
    with pytest.raises(ShardError, match="s0.tar unpacks to more than cache_limit, which is 1,000"):
        tar_shards("s0.tar", cache="d", cache_limit=1000)


@pytest.mark.parametrize("ledger", [None, b"", b"0 bytes"])
def test_a_cache_keeps_to_its_limit_after_a_kill_or_with_a_lower_one(folder, ledger):
    size = len(numbered(range(10)))
    urls = shards(6, pack=gzip.compress)
    tar_shards("s{0..4}.tar", cache="c")
    if ledger is not None:
        write("c/locks/unpacked.bytes", ledger)
    tar_shards(urls, cache="c", cache_limit=3 * size)
    assert [path.stat().st_size for path in folder.glob("c/unpacked/*")] == [size] * 3


def test_what_unpacks_beyond_a_limit_is_refused_before_it_is_held(monkeypatch, folder):
    bomb = gzip.compress(bytes(2**22)) * 64
    monkeypatch.setattr(limits, "max_record_bytes", 2**20)
    monkeypatch.setattr(limits, "max_unpacked_bytes", 2**24)
    source = tar_shards(write("a.tar", tar([("a.bin.gz", bomb)])))
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="max_record_bytes"):
            source[0]
        with pytest.raises(
            ShardError, match="b.tar unpacks to more than limits.max_unpacked_bytes"
        ):
            tar_shards(write("b.tar", bomb), cache="c")
        assert tracemalloc.get_traced_memory()[1] < 2**26
    finally:
        tracemalloc.stop()
    assert not list(folder.glob("c/unpacked/*"))


def test_a_cache_of_records_needs_no_key_and_follows_shards_and_fields():
    def kept(fields):
        return cached(tar_shards("a.tar", fields), "kept", image=None)[0]["x"]

    write("a.tar", numbered([1]))
    assert (kept({"x": "cls"}), kept({"x": "bin"})) == (1, b"1")
    os.utime(write("a.tar", numbered([2])), (1, 1))
    assert kept({"x": "cls"}) == 2


def test_a_missing_extra_is_named_with_its_command(run_script):
    done = run_script("""
        import sys
        sys.modules.update(fsspec=None, pyarrow=None)
        from dali_adapters.core import parquet, tar_shards
        for read, url in [(tar_shards, "http://127.0.0.1:1/a.tar"), (parquet, "a.parquet")]:
            try:
                read(url)
            except ImportError as error:
                print(str(error).rpartition(": ")[2])
    """)
    assert done.stdout.split("\n")[:2] == [
        f'pip install "dali-adapters[{e}]"' for e in ("remote", "parquet")
    ]


def mutated(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 6])):
        at = rng.choice([place for place, byte in enumerate(data) if byte] or [0])
        data[at : at + rng.choice([0, 1, 1, 1, 8])] = rng.randbytes(rng.choice([0, 1, 1, 1, 4]))
    return bytes(data)


def with_right_checksums(archive):
    """So that the damage reaches the code behind that check."""
    blocks = [bytearray(archive[at : at + 512]) for at in range(0, len(archive), 512)]
    for block in blocks:
        if block[257:262] == b"ustar":
            block[148:156] = b" " * 8
            block[148:156] = b"%06o\0 " % sum(block)
    return b"".join(blocks)


def overwritten(data, rng):
    data = bytearray(data)
    for at in rng.sample([place for place, byte in enumerate(data) if byte], rng.choice([1, 3])):
        data[at] = rng.choice(b"\0\x80\xff-079 =xLKS1\n")
    return with_right_checksums(bytes(data))


ARCHIVE = tar([("a.cls", b"1"), ("a" * 120 + ".txt", b"x"), ("b.cls", tarfile.LNKTYPE, "a.cls")])
FEATURES = EXAMPLE + bytes.fromhex(
    "0a0d0a0b0a016212060a040a0268690a0f0a0d0a0163120812060a040000803f"
)
FUZZED = {
    "tar": (tar_shards, lambda rng: overwritten(ARCHIVE[:6656], rng)),
    "gzip": (tar_shards, lambda rng: mutated(gzip.compress(ARCHIVE, mtime=0), rng)),
    "tfrecord": (tfrecords, lambda rng: mutated(framed(EXAMPLE) * 2, rng)),
    "example": (tfrecords, lambda rng: b"".join(framed(mutated(FEATURES, rng)) for _ in range(20))),
    "recordio": (recordio, lambda rng: mutated(image_record(b"abcde") * 3, rng)),
}


@pytest.mark.parametrize("name", FUZZED)
def test_fuzzed_shards_give_samples_or_our_own_errors(name):
    (read, make), rng, outcomes = FUZZED[name], random.Random(0), set()
    for number in range(120):
        try:
            source = read(write(f"{number}", make(rng)))
        except (ShardError, ValueError) as error:
            assert f"/{number}" in str(error)
            outcomes.add("refused")
            continue
        for index in range(len(source)):
            try:
                outcomes.add(type(source[index]))
            except ValueError:
                outcomes.add("bad sample")
    assert dict in outcomes and len(outcomes) > 1
