"""Resize, mirror and normalise on the CPU, straight into the batch."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from cykooz_resizer import FilterType, ImageData, PixelType, ResizeAlg, ResizeOptions, Resizer
from numpy.typing import NDArray

from .options import Options


def resample(
    images: Iterable[NDArray[np.uint8]],
    mirrored: Iterable[Any],
    options: Options,
    out: NDArray[Any],
) -> None:
    """Fill each row of `out` from an HWC image of any size. Mostly runs without the GIL."""
    resizer = Resizer()
    bilinear = ResizeOptions(ResizeAlg.convolution(FilterType.bilinear))
    resized = ImageData(options.width, options.height, PixelType.U8x3)
    finish = _Finisher(options)
    for image, mirror, row in zip(images, mirrored, out, strict=True):
        height, width, _ = image.shape
        resizer.resize(ImageData(width, height, PixelType.U8x3, image.tobytes()), resized, bilinear)
        pixels = np.frombuffer(resized.get_buffer(), np.uint8).reshape(options.height, -1, 3)
        finish(pixels[:, ::-1] if mirror else pixels, row)


class _Finisher:
    """Lays out and normalises one image at a time, so that each pass finds it in the cache."""

    def __init__(self, options: Options) -> None:
        self._planar = options.layout == "CHW"
        self._floats = np.empty(options.shape, np.float32)
        # Shaped so that NumPy's inner loop runs over a whole plane or row, not over 3 channels.
        self._runs = (3, -1) if self._planar else (options.height, -1)
        spread = (lambda v: v[:, None]) if self._planar else (lambda v: np.tile(v, options.width))
        self._scale = spread(1 / options.std)
        self._shift = spread(-options.mean / options.std)

    def __call__(self, pixels: NDArray[np.uint8], out: NDArray[Any]) -> None:
        if out.dtype == np.uint8:
            self._arrange(pixels, out)
            return
        floats = out if out.dtype == np.float32 else self._floats
        self._arrange(pixels, floats)
        runs = floats.reshape(self._runs)
        runs *= self._scale
        runs += self._shift
        if floats is not out:
            np.copyto(out, floats)

    def _arrange(self, pixels: NDArray[np.uint8], out: NDArray[Any]) -> None:
        if self._planar:
            np.copyto(out, pixels.transpose(2, 0, 1))
        elif pixels.flags.c_contiguous:
            np.copyto(out, pixels)
        else:
            for channel in range(3):
                np.copyto(out[..., channel], pixels[..., channel])
