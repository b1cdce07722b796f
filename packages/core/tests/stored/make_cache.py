"""Write a cache of this version's format: ``python make_cache.py FOLDER``."""

import sys
from pathlib import Path

import numpy as np
from PIL import Image

from dali_adapters.core import cached

PIXELS = np.arange(4 * 6 * 3, dtype=np.uint8).reshape(4, 6, 3)
FIELDS = {
    "plain": [None, True, -3, 2**70, 0.5, 1j, "é\udcff", b"\0", Path("a/b")],
    "nested": ({1: (2,)},),
    "arrays": [np.float32([[1, 2]]), np.int16(7)],
}
CHOICES = [{}, {"short_side": 2}, {"quality": 95}]


def samples():
    exif = Image.Exif()
    exif[0x0112] = 6
    turned = Image.fromarray(PIXELS)
    turned.info["exif"] = exif.tobytes()
    mask = Image.frombytes("P", (2, 1), b"\1\0")
    mask.putpalette([1, 2, 3, 4, 5, 6])
    return [{"image": PIXELS, **FIELDS}, {"image": turned, "mask": mask}]


if __name__ == "__main__":
    for options in CHOICES:
        list(cached(samples(), sys.argv[1], key="stored", **options))
