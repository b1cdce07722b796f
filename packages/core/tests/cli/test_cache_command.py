import json

import pytest

from dali_adapters.core import cached, image_folder
from dali_adapters.core._cli.main import main


@pytest.fixture
def run(capsys, tmp_path, picture, monkeypatch):
    (tmp_path / "photos" / "a").mkdir(parents=True)
    for index in range(40):
        picture(index).save(tmp_path / "photos" / "a" / f"{index}.jpg")
    monkeypatch.chdir(tmp_path)

    def run(line):
        code = main(["cache", *line.split()])
        return code, "".join(capsys.readouterr())

    return run


def test_fill_makes_the_cache_that_a_program_then_uses(run):
    code, out = run("fill photos kept --short-side 30 --quality 80")
    assert code == 0 and "40 samples, 100% kept" in out
    assert "100% kept" in repr(cached(image_folder("photos"), "kept", short_side=30, quality=80))


def test_fill_names_bad_files_and_keeps_the_rest(run, tmp_path):
    (bad := tmp_path / "photos" / "a" / "7.jpg").write_bytes(b"")
    code, out = run("fill photos kept")
    assert code == 1 and f"{bad}: the file is empty\n" in out and "97% kept" in out


def test_fill_stops_at_the_limit(run):
    code, out = run("fill photos kept --limit 0.15MB")
    assert code == 1 and "25% kept" in out and "limited to 150 kB" in out


def test_show_lists_each_choice_of_settings(run, tmp_path):
    run("fill photos kept --short-side 30")
    list(cached([1, 2], "kept", image=None, key="two"))
    code, out = run("show kept")
    lines = [" ".join(line.split()) for line in out.splitlines()]
    assert code == 0 and lines[1] == "2 samples 66 B image=None, key='two'"
    assert lines[0].startswith("40 samples 1") and lines[0].endswith("image='image', short_side=30")
    report = json.loads(run("show kept --json")[1])
    assert report["bytes"] == sum(path.stat().st_size for path in (tmp_path / "kept").iterdir())
    assert [each["samples"] for each in report["contents"]] == [40, 2]


def test_clear_deletes_its_own_files_alone(run, tmp_path):
    run("fill photos kept")
    others = ["dali-adapters-cache-1.records.txt", "notes.index"]
    for name in [*others, "dali-adapters-cache-2.index"]:
        (tmp_path / "kept" / name).write_text("x")
    assert run("clear kept")[1].startswith("Deleted 58")
    assert sorted(path.name for path in (tmp_path / "kept").iterdir()) == others
    assert run("show kept") == run("clear kept") == (0, "There is no cache in kept\n")


@pytest.mark.parametrize("action", ["show", "clear"])
def test_a_missing_folder_is_an_error(action, run):
    assert run(f"{action} typo") == (
        2,
        "dali-adapters: error: there is no folder typo; check the path\n",
    )
