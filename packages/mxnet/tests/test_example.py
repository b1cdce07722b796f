"""The Gluon example learns."""

import re
import subprocess
import sys
from pathlib import Path

EXAMPLE = Path(__file__).parents[3] / "examples" / "train_gluon.py"


def test_the_example_learns():
    command = [sys.executable, EXAMPLE, "--epochs", "5"]
    printed = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    assert float(re.findall(r"accuracy ([\d.]+)%", printed)[-1]) > 80  # Chance is 25.
