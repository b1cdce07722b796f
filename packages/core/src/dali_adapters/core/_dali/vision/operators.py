"""The DALI operators of `vision.decode`. The CPU and the GPU share the crop and the coin."""

from typing import Any

import numpy as np
from nvidia.dali import fn, math, types
from nvidia.dali.data_node import DataNode

from ..._images.options import Options

_CENTER_SHARE = 0.875
_CROP_ATTEMPTS = 100

DALI_TYPES: dict[np.dtype[Any], Any] = {
    np.dtype(np.uint8): types.UINT8,
    np.dtype(np.float16): types.FLOAT16,
    np.dtype(np.float32): types.FLOAT,
}


def cropped(encoded: DataNode, options: Options, device: str) -> DataNode:
    """Decode no more of each image than its crop."""
    # nvJPEG's default chroma upsampling is coarser than that of libjpeg and Pillow.
    common = {"device": device, "output_type": types.RGB, "jpeg_fancy_upsampling": True}
    if options.crop == "random":
        return fn.decoders.image_random_crop(
            encoded,
            random_area=options.area,
            random_aspect_ratio=options.ratio,
            num_attempts=_CROP_ATTEMPTS,
            **common,
        )
    if options.crop is None:
        return fn.decoders.image(encoded, **common)
    shape = fn.peek_image_shape(encoded, dtype=types.FLOAT)
    scale = _CENTER_SHARE * math.min(shape[0] / options.height, shape[1] / options.width)
    sides = math.max(
        math.floor(scale * np.array([options.height, options.width], np.float32) + 0.5), 1.0
    )
    return fn.decoders.image_crop(encoded, crop=sides, **common)


def mirrored(options: Options) -> DataNode:
    """For each image, whether to mirror it."""
    return fn.random.coin_flip() if options.flip else types.Constant(0, device="cpu")


def on_gpu(encoded: DataNode, options: Options) -> DataNode:
    """The whole of `vision.decode`, with nvJPEG and DALI's GPU operators."""
    images = fn.resize(
        cropped(encoded, options, "mixed"),
        size=[options.height, options.width],
        interp_type=types.INTERP_LINEAR,
        antialias=True,
    )
    return fn.crop_mirror_normalize(
        images,
        mirror=mirrored(options),
        mean=options.mean.tolist(),
        std=options.std.tolist(),
        output_layout=options.layout,
        dtype=DALI_TYPES[options.dtype],
    )
