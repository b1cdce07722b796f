"""Resize with a SIMD library, and finish with NumPy. This defines the pixels on every CPU."""

from typing import Any

import numpy as np
from cykooz_resizer import FilterType, ImageData, PixelType, ResizeAlg, ResizeOptions, Resizer
from numpy.typing import NDArray

from .options import Options


class Portable:
    """Makes an image into uint8 or float32 in a few passes, each of which finds it in the cache."""

    def __init__(self, options: Options) -> None:
        self._resizer = Resizer()
        self._bilinear = ResizeOptions(ResizeAlg.convolution(FilterType.bilinear))
        self._resized = ImageData(options.width, options.height, PixelType.U8x3)
        self._planar = options.layout == "CHW"
        # Shaped so that NumPy's inner loop runs over a whole plane or row, not over 3 channels.
        self._runs = (3, -1) if self._planar else (options.height, -1)
        spread = (lambda v: v[:, None]) if self._planar else (lambda v: np.tile(v, options.width))
        self._scale, self._shift = spread(options.scale), spread(options.shift)

    def __call__(self, image: NDArray[np.uint8], mirror: bool, out: NDArray[Any]) -> None:
        """Fill `out`."""
        height, width, _ = image.shape
        source, resized = ImageData(width, height, PixelType.U8x3, image.tobytes()), self._resized
        self._resizer.resize(source, resized, self._bilinear)
        pixels = np.frombuffer(resized.get_buffer(), np.uint8).reshape(resized.height, -1, 3)
        self._arrange(pixels[:, ::-1] if mirror else pixels, out)
        if out.dtype != np.uint8:
            runs = out.reshape(self._runs)
            runs *= self._scale
            runs += self._shift

    def _arrange(self, pixels: NDArray[np.uint8], out: NDArray[Any]) -> None:
        if self._planar:
            np.copyto(out, pixels.transpose(2, 0, 1))
        elif pixels.flags.c_contiguous:
            np.copyto(out, pixels)
        else:
            for channel in range(3):
                np.copyto(out[..., channel], pixels[..., channel])
