import io
import json
import tarfile

import pytest
from PIL import Image

from dali_adapters.core import tar_shards
from dali_adapters.core._cli.main import main


@pytest.fixture(autouse=True)
def shards(tmp_path, monkeypatch, picture, encode):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "user"))
    for shard in range(2):
        with tarfile.open(f"s{shard}.tar", "w") as archive:
            for number in range(3 * shard, 3 * shard + 3):
                image = encode(picture(number)) if number != 4 else b"no image"
                for ending, data in [("JPEG", image), ("cls", b"%d" % (number % 2))]:
                    member = tarfile.TarInfo(f"k{number}.{ending}")
                    member.size = len(data)
                    archive.addfile(member, io.BytesIO(data))


@pytest.fixture
def run(capsys):
    return lambda line: (main(line.split()), *capsys.readouterr())


@pytest.mark.parametrize("paths", ["s{0..1}.tar", "s0.tar s1.tar", "s* --format tar"])
def test_check_names_a_bad_record_by_shard_and_key(run, paths, tmp_path):
    code, out, _ = run(f"check {paths} --json --classes even odd")
    report = json.loads(out)
    assert (code, report["good"], report["classes"]) == (1, 5, {"even": 2, "odd": 3})
    assert [bad["path"] for bad in report["bad"]] == [f"{tmp_path}/s1.tar#k4"]


def test_the_photo_is_taken_for_the_image_and_not_its_annotations(run, picture, encode):
    with tarfile.open("masks.tar", "w") as archive:
        for ending in ("depth.png", "png", "webp"):
            data = b"no image" if ending == "webp" else encode(picture(), "PNG")
            member = tarfile.TarInfo(f"a.{ending}")
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    assert [run(f"check masks.tar {flag}")[0] for flag in ("", "--image png")] == [1, 0]


def test_check_reports_a_cut_shard(run, tmp_path):
    (tmp_path / "s1.tar").write_bytes((tmp_path / "s1.tar").read_bytes()[:2000])
    code, _, err = run("check s*.tar")
    assert (code, "s1.tar cannot be read: it is cut short" in err) == (1, True)


def test_preview_and_bench_take_shards(run):
    assert run("preview s0.tar -o sheet.png --size 32")[:2] == (
        0,
        "Saved 3 of 3 samples to sheet.png\n",
    )
    assert Image.open("sheet.png").width > 3 * 32
    code, out, _ = run("bench s0.tar --seconds 0.01 --size 16 --batch-size 2")
    assert (code, "shuffle=True" in out) == (0, True)


@pytest.mark.filterwarnings("error")
def test_index_fills_a_cache_and_writes_a_file_for_other_machines(run, tmp_path):
    code, out, _ = run("index s{0..1}.tar --cache here --cache-limit 1.5GB -o all.index")
    assert (code, out) == (0, "Indexed 6 samples in 2 shards\nSaved the index to all.index\n")
    assert len(list(tmp_path.glob("here/indexes/*"))) == 2
    assert tar_shards("s*.tar", cache="there", index="all.index")[5]["key"] == "k5"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("index s*", "pass --format tar|"),
        ("check s0.tar --root x", "--root does not apply to shards"),
        ("check . --cache x", "--cache does not apply to a folder"),
        ("check .", "holds no images, but shards such as s0.tar"),
        ("check s0.tar --index s1.tar", "is not an index"),
    ],
)
def test_wrong_arguments_are_named(run, line, message):
    code, _, err = run(line)
    assert (code, message in err) == (2, True)
