"""A cache that an earlier release filled stays warm."""

import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from dali_adapters.core import cached

HERE = Path(__file__).parent
MADE = runpy.run_path(HERE / "make_cache.py")
PIXELS = MADE["PIXELS"]


@pytest.fixture(params=["cache-1"])
def stored(request, tmp_path):
    folder = shutil.copytree(HERE / request.param, tmp_path / "cache")
    # A sample that is not found would come from this list, and be refused.
    return lambda **options: list(cached([..., ...], folder, key="stored", **options))


def test_its_fields_come_back(stored):
    first, second = stored()
    del first["image"]
    assert repr(first) == repr(MADE["FIELDS"])
    assert np.asarray(second["mask"].convert("RGB")).tolist() == [[[4, 5, 6], [1, 2, 3]]]


def test_its_images_come_back(stored):
    for options, most in zip(MADE["CHOICES"], [0, 1, 3], strict=True):
        images = [sample["image"] for sample in stored(**options)]
        assert [(i.width, i.height, i.orientation) for i in images] == [(6, 4, 1), (4, 6, 6)]
        size = (3, 2) if "short_side" in options else (6, 4)
        expected = np.asarray(Image.fromarray(PIXELS).resize(size, Image.Resampling.BILINEAR))
        assert np.abs(np.asarray(images[0], float) - expected).max() <= most
        assert np.abs(np.asarray(images[1], float) - np.rot90(expected, -1)).max() <= most
