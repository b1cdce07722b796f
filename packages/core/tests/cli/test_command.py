import io
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from dali_adapters.core import Loader, vision
from dali_adapters.core._cli import check
from dali_adapters.core._cli.main import main
from dali_adapters.core._limits import limits

COMMAND = [sys.executable, "-m", "dali_adapters.core._cli"]
COLOURS = {"blue": (0, 0, 255), "red": (255, 0, 0)}


@pytest.fixture
def photos(tmp_path):
    for name, colour in COLOURS.items():
        (tmp_path / "photos" / name).mkdir(parents=True)
        for file in ["0.jpg", "1.png", "2.gif"]:
            Image.new("RGB", (40, 30), colour).save(tmp_path / "photos" / name / file)
    return tmp_path / "photos"


@pytest.fixture
def run(capsys):
    def run(*arguments):
        code = main([str(argument) for argument in arguments])
        return code, *capsys.readouterr()

    return run


def noise(kind):
    file = io.BytesIO()
    pixels = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
    Image.fromarray(pixels).save(file, kind)
    return file.getvalue()


def test_check_counts_the_classes_of_a_good_folder(run, photos):
    code, out, err = run("check", photos)
    assert (code, err) == (0, "")
    assert " ".join(out.split()) == "good class 3 blue 3 red 6 good and 0 bad of 6"


def test_check_names_every_bad_file_and_its_cause(run, photos):
    jpeg = noise("JPEG")
    tables = jpeg.index(b"\xff\xc4") + 5
    bad = {
        "a-empty.jpg": b"",
        "b-junk.jpg": b"<html>Not found</html>",
        "c-cut.jpg": jpeg[:-200],
        "d-cut.png": noise("PNG")[:-200],
        "e-sound-header.jpg": jpeg[:tables] + b"\xff" * 16 + jpeg[tables + 16 :],
    }
    for name, data in bad.items():
        (photos / "red" / name).write_bytes(data)
    (photos / "red/f-link.jpg").symlink_to("gone.jpg")

    code, out, _ = run("check", photos, "--json")
    report = json.loads(out)
    assert (code, report["files"], report["good"]) == (1, 12, 6)
    assert report["classes"] == {"blue": 3, "red": 3}
    assert [(entry["index"], Path(entry["path"]).name) for entry in report["bad"]] == list(
        enumerate([*bad, "f-link.jpg"], 6)
    )
    causes = ["empty", "not an image", "truncated", "truncated", "broken", "No such file"]
    for entry, cause in zip(report["bad"], causes, strict=True):
        assert cause in entry["error"]
    assert f"{photos / 'red/a-empty.jpg'}: the file is empty" in run("check", photos)[1]


def test_check_may_call_bad_what_a_loader_delivers_from_an_undamaged_crop(
    run, tmp_path, picture, encode
):
    sound = encode(picture(0, (64, 640)), quality=95)
    at = len(sound) * 9 // 10
    damaged = sound[:at] + b"\xff" * 511 + b"\xc7" + sound[at + 512 :]
    (tmp_path / "a.jpg").write_bytes(damaged)
    assert run("check", tmp_path)[0] == 1
    [crops] = Loader([sound, damaged], graph=lambda x: vision.decode(x, 32), batch_size=2)
    assert np.array_equal(*crops)


def test_check_reports_every_file_even_if_all_are_bad(run, tmp_path):
    (tmp_path / "junk.jpg").write_text("junk")
    (tmp_path / "list.txt").write_text("junk.jpg 4\n" * 1500)
    code, out, _ = run("check", tmp_path / "list.txt", "--json")
    report = json.loads(out)
    assert (code, report["good"], report["classes"]) == (1, 0, {"4": 0})
    assert [entry["index"] for entry in report["bad"]] == list(range(1500))


def test_check_applies_the_loaders_pixel_limit(run, photos, monkeypatch):
    monkeypatch.setattr(limits, "max_pixels", 1000)
    code, out, _ = run("check", photos)
    assert (code, out.count("over the limit of 1000")) == (1, 6)


def test_check_prints_a_name_that_is_not_utf8(run, photos):
    (photos / "red" / os.fsdecode(b"\xe9.jpg")).touch()
    assert "\\udce9.jpg: the file is empty" in run("check", photos)[1]


def test_an_ambiguous_list_names_the_flag_that_settles_it(run, photos):
    table = photos / "list.csv"
    table.write_text("file,tags,mood\nred/0.jpg,a b,calm\nblue/0.jpg,b,calm\n")
    code, out, err = run("check", table)
    assert (code, out) == (2, "")
    assert "--label-column 'tags'" in err
    code, out, _ = run("check", table, "--json", "--label-separator", " ", "--label-column", "tags")
    assert (code, json.loads(out)["classes"]) == (0, {"a": 1, "b": 2})


def test_what_a_folder_leaves_out_is_a_warning_beside_clean_json(run, photos):
    (photos / "red/3.heic").touch()
    code, out, err = run("check", photos, "--json")
    assert (code, json.loads(out)["good"]) == (0, 6)
    assert re.fullmatch(r"dali-adapters: warning: .*3\.heic.* --extensions to list them\n", err)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["check", "nowhere"], "there is no folder or file nowhere"),
        (["check", "photos", "--root", "."], "--root does not apply to a folder"),
        (["check", "photos/red/0.jpg"], "the file is an image"),
        (["preview", "photos", "-o", "nowhere/grid.png"], "nowhere/grid.png"),
        (["bench", "photos", "--framework", "torhc"], "unknown framework 'torhc'"),
        (["bench", "photos", "--seconds", "0"], "--seconds must be above 0"),
    ],
)
def test_wrong_input_is_one_message_and_exit_code_2(run, photos, monkeypatch, arguments, message):
    monkeypatch.chdir(photos.parent)
    code, out, err = run(*arguments)
    assert (code, out, err.count("\n")) == (2, "", 1)
    assert message in err


def test_ctrl_c_ends_quietly_with_exit_code_130(run, photos, monkeypatch):
    def interrupt(data):
        raise KeyboardInterrupt

    monkeypatch.setattr(check, "decoded", interrupt)
    assert run("check", photos) == (130, "", "")


def test_a_closed_pipe_ends_quietly(photos):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*COMMAND, "check", photos], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def test_preview_draws_each_good_sample_and_names_the_bad(run, photos, tmp_path, caplog):
    (photos / "red/junk.jpg").write_text("junk")
    code, out, _ = run("preview", photos, "-o", tmp_path / "grid.png", "--size", 100)
    assert (code, out.startswith("Saved 6 of 7 samples")) == (0, True)
    assert "junk.jpg" in caplog.text
    pixels = np.asarray(Image.open(tmp_path / "grid.png")).astype(int)
    for colour in COLOURS.values():
        assert (abs(pixels - colour).max(axis=2) < 4).sum() == 3 * 100 * 100


def test_bench_prints_the_rate_and_the_stages(run, photos):
    code, out, _ = run("bench", photos, "--seconds", 0.1, "--batch-size", 2, "--size", 16)
    assert code == 0
    assert re.search(r"[1-9][\d,]* samples at [\d,]+ a second", out)
    assert "Bottleneck" in out


def test_bench_stops_at_a_bad_file_unless_it_may_skip_it(run, photos):
    (photos / "red/junk.jpg").write_text("junk")
    code, _, err = run("bench", photos, "--seconds", 0.1)
    assert (code, "junk.jpg" in err, "--max-errors" in err) == (1, True, True)
    assert run("bench", photos, "--seconds", 0.1, "--max-errors", 1)[0] == 0


def test_doctor_tells_usable_from_missing_from_broken(tmp_path):
    (tmp_path / "plugins-1.dist-info").mkdir()
    (tmp_path / "plugins-1.dist-info/METADATA").write_text("Name: plugins\nVersion: 1\n")
    (tmp_path / "plugins-1.dist-info/entry_points.txt").write_text(
        "[dali_adapters.frameworks]\nraises = raises:Adapter\ncrashes = crashes:Adapter\n"
    )
    (tmp_path / "raises.py").write_text("raise OSError('libfoo.so is gone')")
    (tmp_path / "crashes.py").write_text("import os; os._exit(9)")
    done = subprocess.run(
        [*COMMAND, "doctor", "--json"],
        env=os.environ | {"PYTHONPATH": str(tmp_path), "CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
    )
    report = json.loads(done.stdout)
    assert done.returncode == 1
    assert report["raises"]["status"] == report["crashes"]["status"] == "broken"
    assert "libfoo.so is gone" in report["raises"]["detail"]
    assert "exit code 9" in report["crashes"]["detail"]
    assert report["numpy"] == {"status": "ok", "detail": f"{np.__version__}, on the CPU"}
    assert [report[name]["status"] for name in ["dali", "gpu"]] == ["ok", "missing"]
    assert 'pip install "dali-adapters[mxnet]"' in report["mxnet"]["detail"]


@pytest.mark.parametrize("relative", [False, True])
def test_a_name_that_looks_like_an_argument_is_printed_as_it_is(
    run, tmp_path, monkeypatch, relative
):
    monkeypatch.chdir(tmp_path)
    table = Path("my root=x.csv") if relative else tmp_path / "my root=x.csv"
    assert f"no folder or file {table};" in run("check", table)[2]
    table.write_text("file,label\nthe encoding=y.jpg,0\n")
    err = run("check", table)[2]
    assert "my root=x.csv names files" in err
    assert "the encoding=y.jpg; pass --root, the folder" in err
    table.write_text("file,label\na.jpg,0\nno root=z,1\n")
    assert "'no root=z' is neither" in run("check", table)[2]


def test_control_codes_in_names_are_escaped_and_the_rest_is_kept(run, photos):
    name, shown = "é\x1b[2J\n猫\u202e x", r"é\x1b[2J\n猫\u202e x"
    (photos / name).mkdir()
    assert f"no images in {photos}/{shown};" in run("check", photos / name)[2]
    (photos / name / f"{name}.jpg").write_bytes(b"")
    lines = run("check", photos)[1].splitlines()
    assert f"        0  {shown}" in lines
    assert f"{photos}/{shown}/{shown}.jpg: the file is empty" in lines
    assert json.loads(run("check", photos, "--json")[1])["bad"][0]["path"].endswith(f"{name}.jpg")
