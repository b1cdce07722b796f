"""A view of one image outside any graph, whose results are NumPy arrays."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from .admission import admit
from .annotations import moved_mask
from .formats import pixels_of
from .geometry import crops_of, cuts_of
from .options import Framing, Target
from .resample import resampled
from .shrunk import Shrunk

IMAGE_TYPES = (bytes, bytearray, memoryview, np.ndarray, Image.Image, Shrunk)


class ImmediateView:
    """It gives what a view in a graph gives on the CPU."""

    def __init__(self, encoded: object, framing: Framing) -> None:
        if framing.draws:
            raise ValueError(
                'crop="random" and flip=True draw from the seed of a loader or a pipeline, so they '
                "work only inside `graph` or a pipeline, on a field of the sample"
            )
        self._framing = framing
        [self._data], self._sizes = admit([encoded], framing.upright)
        self._crops = crops_of(framing, self._sizes)

    def image(self, target: Target) -> NDArray[Any]:
        """The pixels."""
        if isinstance(self._data, bytes):
            self._data = pixels_of(self._data, self._framing.upright)
        self._data = np.asarray(self._data)
        cuts = cuts_of(self._crops, self._sizes, self._framing, target.bicubic)
        image: NDArray[Any] = resampled([self._data], cuts, target)[0]
        return image

    def follow(
        self, move: Callable[..., Sequence[NDArray[Any]]], inputs: Sequence[object]
    ) -> Sequence[NDArray[Any]]:
        """What `move` makes of the crop and the inputs."""
        return move(self._crops[0], *inputs)

    def mask(self, mask: object, fill: float) -> NDArray[Any]:
        """The mask."""
        return moved_mask(self._framing, fill, self._crops[0], mask)
