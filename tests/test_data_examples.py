import re
import runpy
from pathlib import Path

import numpy as np
import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def printed_by(capsys, monkeypatch):
    def run(example):
        monkeypatch.syspath_prepend(EXAMPLES)
        monkeypatch.setattr("sys.argv", [example])
        runpy.run_path(str(EXAMPLES / example), run_name="__main__")
        return capsys.readouterr().out

    return run


def colours_in(text):
    return np.array([row.split() for row in re.findall(r"RGB \[(.*)\]", text)], float)


def test_each_box_holds_the_colour_of_its_label(printed_by):
    text = printed_by("detection.py")
    assert re.findall(r"boxes of (\w+)", text) == ["red", "green", "blue"]
    np.testing.assert_allclose(colours_in(text), 255 * np.eye(3), atol=12)


def test_each_class_of_the_masks_covers_its_colour(printed_by):
    text = printed_by("segmentation.py")
    assert re.findall(r"class (\d+)", text) == [*"01230123", "255"]
    black, classes = np.zeros((1, 3)), 255 * np.eye(3)
    expected = np.vstack([black, classes, black, classes, black])
    np.testing.assert_allclose(colours_in(text), expected, atol=20)


def test_each_spectrogram_has_its_clips_length_and_pitch_in_batches_by_length(printed_by):
    printed = printed_by("audio.py")
    rows = re.findall(r"(\d+) Hz for ([\d.]+) s: (\d+) frames, loudest in band (\d+)", printed)
    assert [int(frames) for _, _, frames, _ in rows] == [
        float(seconds) * 100 + 1 for _, seconds, *_ in rows
    ]
    bands = [int(band) for *_, band in sorted(rows, key=lambda row: int(row[0]))]
    assert bands == sorted(set(bands))
    assert len(bands) == 10
    shapes = [tuple(map(int, shape)) for shape in re.findall(r"batch \((\d+), (\d+)", printed)]
    assert len({count for count, _ in shapes}) > 2
    assert max(count * (frames - 1) for count, frames in shapes) <= 400
