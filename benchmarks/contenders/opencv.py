"""The work on one image for the loaders that bring no image operators of their own."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from ..job import MEAN, SIZE, STD, crop_box

cv2.setNumThreads(0)  # The loader's threads already fill the cores.

_SCALE = (1 / (255 * STD)).reshape(3, 1, 1)
_SHIFT = (MEAN / STD).reshape(3, 1, 1)


def load_image(path: str, rng: np.random.Generator | None) -> NDArray[Any]:
    """A normalised CHW image: for training with `rng`, for evaluation without."""
    image = cv2.imread(path, cv2.IMREAD_COLOR_RGB)
    top, left, height, width = crop_box(image.shape[0], image.shape[1], rng)
    crop = image[top : top + height, left : left + width]
    image = cv2.resize(crop, (SIZE, SIZE), interpolation=cv2.INTER_AREA)
    if rng and rng.random() < 0.5:
        image = cv2.flip(image, 1)
    planes: NDArray[Any] = np.array(cv2.split(image), np.float32)
    planes *= _SCALE
    planes -= _SHIFT
    return planes
