"""Images, for use inside a graph."""

from collections.abc import Sequence
from typing import Any, Literal

from ._dali.availability import require_dali
from ._images.options import checked_options

__all__ = ["IMAGENET_MEAN", "IMAGENET_STD", "decode"]

IMAGENET_MEAN = (0.485, 0.456, 0.406)
"""The mean of each RGB channel over ImageNet, in units of 0 to 1."""

IMAGENET_STD = (0.229, 0.224, 0.225)
"""The standard deviation of each RGB channel over ImageNet, in units of 0 to 1."""


def decode(
    encoded: Any,
    size: int | Sequence[int],
    *,
    crop: Literal["random", "center"] | None = "center",
    flip: bool = False,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    layout: Literal["HWC", "CHW"] = "HWC",
    dtype: Any = None,
    area: tuple[float, float] = (0.08, 1.0),
    ratio: tuple[float, float] = (3 / 4, 4 / 3),
) -> Any:
    """Decode to upright RGB, crop, and resize with an antialiased bilinear filter.

    Args:
        encoded: A DataNode with the bytes of an image file, or with a PIL image.
        size: The side of the result, or its height and width.
        crop: ``"random"`` for the usual training crop, ``"center"`` for the middle 87.5% of the
            largest box of the result's shape, or None to stretch the whole image.
        flip: Whether to mirror a random half of the samples.
        mean: What to subtract, in units of 0 to 1: one number, or one for each channel.
        std: What to divide by, likewise.
        layout: The order of the result's axes.
        dtype: uint8, float16 or float32. By default float32 with `mean` or `std`, else uint8.
            Without them the values are levels of 0 to 255 in every type.
        area: The range of a random crop's share of the image.
        ratio: The range of a random crop's width over its height.

    Returns:
        A DataNode, to return or to pass to more DALI operators.
    """
    options = checked_options(size, crop, area, ratio, flip, mean, std, layout, dtype)
    require_dali("vision.decode")
    from ._dali.vision.decode import decode_node

    return decode_node(encoded, options)
