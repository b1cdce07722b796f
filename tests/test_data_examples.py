import re
import runpy
from pathlib import Path

EXAMPLES = Path(__file__).parents[1] / "examples"


def printed_by(example, capsys):
    runpy.run_path(str(EXAMPLES / example), run_name="__main__")
    return capsys.readouterr().out


def test_boxes_follow_their_mirrored_images(capsys):
    last = printed_by("detection.py", capsys).splitlines()[-1]
    mirrored, boxes, darkest = map(int, re.findall(r"\d+", last))
    assert 10 < mirrored < 30
    assert boxes == 80
    assert darkest > 90


def test_each_spectrogram_has_its_clips_length_and_pitch_in_batches_by_length(capsys):
    printed = printed_by("audio.py", capsys)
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
