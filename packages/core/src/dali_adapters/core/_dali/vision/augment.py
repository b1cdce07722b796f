"""Augmentations of finished images. None has a branch, so none depends on its batch."""

from functools import partial

import numpy as np
from nvidia.dali import fn, types
from nvidia.dali.data_node import DataNode

from ..._arrays.numpy import held_as
from ..._collate.batch import Column
from ..._images.options import Encoding, Range
from ..graph.host import Result
from .operators import CROP_ATTEMPTS, encoded
from .steps import computed, on_cpu

_MOST_CHANNELS = 4


def normalize(images: DataNode, encoding: Encoding) -> DataNode:
    """Write levels as `encoding` says."""
    return encoded(_must_be_uint8(images), encoding)


def color_jitter(
    images: DataNode, brightness: Range, contrast: Range, saturation: Range, hue: Range, p: float
) -> DataNode:
    """Contrast and brightness, and then saturation and hue. A spared sample keeps its bits."""
    images, applies = _must_be_uint8(images), fn.random.coin_flip(probability=p)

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
    shape = images.shape()
    planar = _is_planar(images, shape)
    corner, extent = fn.random_crop_generator(
        shape[1:] * planar + shape[:2] * (1 - planar),
        random_area=area,
        random_aspect_ratio=(1 / ratio[1], 1 / ratio[0]),
        num_attempts=CROP_ATTEMPTS,
    )
    extent = extent * fn.random.coin_flip(probability=p)

    def on_all_axes(pair: DataNode, for_channels: DataNode) -> DataNode:
        pair = fn.cast(pair, dtype=types.INT64)
        first, last = fn.cat(for_channels, pair), fn.cat(pair, for_channels)
        return fn.cast(first * planar + last * (1 - planar), dtype=types.FLOAT)

    channels = shape[:1] * planar + shape[2:] * (1 - planar)
    corner, extent = on_all_axes(corner, channels * 0), on_all_axes(extent, channels)
    values = fill if all(value in range(256) for value in fill) else _held_by(images, fill)
    return fn.erase(images, anchor=corner, shape=extent, axes=(0, 1, 2), fill_value=values)


def _held_by(images: DataNode, fill: list[float]) -> DataNode:
    """`fill`, once the images' type is known to hold it. DALI would wrap it round or cut it."""
    zero = fn.cast_like(types.Constant(np.zeros(1, np.float32), device="cpu"), images)
    return computed(partial(_checked_fill, fill), [zero], [Result()])[0]


def _checked_fill(fill: list[float], zeros: Column) -> list[Column]:
    dtype = zeros[0].dtype
    for value in fill:
        # The operator takes its values as float32.
        is_exact = dtype.kind == "f" or float(np.float32(value)) == value
        if not is_exact or held_as(value, dtype) is None:
            raise ValueError(
                f"vision.erase has fill={value:g}, which images of {dtype} cannot hold; give it in "
                "their units, which for uint8 are levels of 0 to 255"
            )
    return [np.tile(np.array(fill, np.float32), (len(zeros), 1))]


def _is_planar(images: DataNode, shape: DataNode) -> DataNode:
    """Only DALI knows the layout: cutting out a pixel changes just the height and the width."""
    pixel = fn.crop(images, crop=(1, 1)).shape()
    # A field from `read` has no layout, and torch's transforms give it as CHW.
    by_shape = (shape[0] <= _MOST_CHANNELS) & (shape[2] > _MOST_CHANNELS)
    return (pixel[0] > 1) | (pixel[2] < shape[2]) | by_shape


def _must_be_uint8(images: DataNode) -> DataNode:
    """Fails on wider values, which may be shares of 1 or normalised already. Copies nothing."""
    return fn.reinterpret(images, dtype=types.UINT8, rel_shape=(1.0, 1.0, 1.0))
