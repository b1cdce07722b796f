import gc
import io
import subprocess
import sys
import textwrap

import numpy as np
import pytest
from hypothesis import settings
from PIL import Image

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def picture():
    """Makes a picture with smooth colours, edges and grain, which differs for each seed."""

    def make(seed=0, size=(80, 60)):
        rng = np.random.default_rng(seed)
        coarse = Image.fromarray(rng.integers(0, 256, (5, 7, 3), np.uint8))
        pixels = np.array(coarse.resize(size, Image.Resampling.BICUBIC), np.int16)
        pixels[: size[1] // 3, : size[0] // 4] = 240
        pixels += rng.integers(-12, 13, (size[1], size[0], 1), np.int16)
        return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))

    return make


@pytest.fixture(scope="session")
def encode():
    def save(image, kind="JPEG", **options):
        file = io.BytesIO()
        image.save(file, kind, **options)
        return file.getvalue()

    return save


@pytest.fixture
def no_garbage_collector():
    gc.disable()
    yield
    gc.enable()


@pytest.fixture
def run_script(tmp_path):
    """Runs a program in a new interpreter, and gives the finished process."""

    def run(source, *, env=None):
        script = tmp_path / "program.py"
        script.write_text(textwrap.dedent(source))
        command = [sys.executable, str(script)]
        return subprocess.run(command, capture_output=True, text=True, timeout=90, env=env)

    return run
