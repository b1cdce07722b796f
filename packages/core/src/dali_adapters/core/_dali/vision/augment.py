"""Augmentations of finished images. None has a branch, so none depends on its batch."""

from nvidia.dali import fn, types
from nvidia.dali.data_node import DataNode

from ..._images.options import Range
from .operators import CROP_ATTEMPTS
from .steps import on_cpu


def color_jitter(
    images: DataNode, brightness: Range, contrast: Range, saturation: Range, hue: Range, p: float
) -> DataNode:
    """Contrast and brightness, and then saturation and hue. A spared sample keeps its bits."""
    applies = fn.random.coin_flip(probability=p)

    def drawn(bounds: Range, neutral: float) -> DataNode:
        low, high = bounds
        share = fn.random.uniform(range=(0.0, 1.0))
        return neutral + applies * (low - neutral + share * (high - low))

    if contrast != (1, 1):
        gray = fn.color_space_conversion(images, image_type=types.RGB, output_type=types.GRAY)
        images = fn.brightness_contrast(
            images,
            brightness=drawn(brightness, 1.0),
            contrast=drawn(contrast, 1.0),
            contrast_center=on_cpu(fn.reductions.mean(gray)),
        )
    elif brightness != (1, 1):
        images = fn.brightness(images, brightness=drawn(brightness, 1.0))
    if (saturation, hue) != ((1, 1), (0, 0)):
        images = fn.hsv(images, saturation=drawn(saturation, 1.0), hue=drawn(hue, 0.0) * 360.0)
    return images


def erase(images: DataNode, p: float, area: Range, ratio: Range, fill: list[float]) -> DataNode:
    """Fill a random box. That of a sample which is spared is empty."""
    images = fn.crop(images)  # It cuts nothing, but calls an array without a layout HWC.
    corner, extent = fn.random_crop_generator(
        _height_and_width(images),
        random_area=area,
        random_aspect_ratio=(1 / ratio[1], 1 / ratio[0]),
        num_attempts=CROP_ATTEMPTS,
    )
    extent = extent * fn.random.coin_flip(probability=p)
    corner, extent = (fn.cast(pair, dtype=types.FLOAT) for pair in (corner, extent))
    return fn.erase(images, anchor=corner, shape=extent, axis_names="HW", fill_value=fill)


def _height_and_width(images: DataNode) -> DataNode:
    """In either layout, which only DALI knows: cutting out a pixel changes just these axes."""
    whole, pixel = images.shape(), fn.crop(images, crop=(1, 1)).shape()
    is_planar = (pixel[0] > 1) | (pixel[2] < whole[2])
    return whole[1:] * is_planar + whole[:2] * (1 - is_planar)
