import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image

EXAMPLES = Path(__file__).parents[2] / "examples"


def printed_by(example, *arguments):
    command = [sys.executable, EXAMPLES / example, *arguments]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


@torch.no_grad()
def test_a_pretrained_model_predicts_what_it_does_with_its_own_transform(tmp_path):
    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    for label in range(1000):
        (tmp_path / f"{label:03}").mkdir()
    rng, labels = np.random.default_rng(0), []
    for number in range(12):
        grain = Image.fromarray(rng.integers(0, 256, (2 + number**2, 3 + 9 * number, 3), np.uint8))
        image = grain.resize((400, 300), number % 3)
        labels.append(model(transform(image)[None]).argmax().item())
        image.save(tmp_path / f"{labels[-1]:03}" / f"{number}.png")
    assert len(set(labels)) > 3
    assert printed_by("evaluate_pretrained.py", tmp_path) == "of 12 images, top-1: 12, top-5: 12\n"


def test_the_modern_recipe_learns():
    scores = re.findall(r"accuracy ([\d.]+)%", printed_by("modern_recipe.py", "--epochs", "3"))
    assert float(scores[-1]) > 70
