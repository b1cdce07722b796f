"""The DALI operators that decode, draw and resize. The CPU and the GPU share the first two."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from nvidia.dali import fn, types
from nvidia.dali.data_node import DataNode

from ..._images.admission import IS_JPEG, STORED
from ..._images.geometry import BOX, MIRROR, PLACE, Cuts
from ..._images.options import Encoding, Framing, Target
from .. import internals

CROP_ATTEMPTS = 100

DALI_TYPES: dict[np.dtype[Any], Any] = {
    np.dtype(np.uint8): types.UINT8,
    np.dtype(np.float16): types.FLOAT16,
    np.dtype(np.float32): types.FLOAT,
}


def draws(shapes: DataNode, framing: Framing) -> dict[str, DataNode]:
    """The random arguments of `crops_of`, for images of these heights and widths."""
    drawn = {}
    if framing.crop == "random":
        drawn["corners"], drawn["extents"] = fn.random_crop_generator(
            shapes,
            random_area=framing.area,
            random_aspect_ratio=framing.ratio,
            num_attempts=CROP_ATTEMPTS,
        )
    if framing.flip:
        drawn["mirrored"] = fn.random.coin_flip()
    return drawn


def decoded_jpegs(
    encoded: DataNode, bounds: tuple[DataNode, DataNode] | None, upright: bool, **options: Any
) -> DataNode:
    """Decode each image, or only from one corner to another, each as x and y."""
    # nvJPEG's default chroma upsampling is coarser than that of libjpeg and Pillow.
    options |= {"output_type": types.RGB, "jpeg_fancy_upsampling": True}
    if bounds is None:
        return fn.decoders.image(encoded, adjust_orientation=upright, **options)
    start, end = bounds
    return fn.decoders.image_slice(
        encoded, start=start, end=end, axis_names="WH", adjust_orientation=upright, **options
    )


def decoded(
    data: DataNode,
    sizes: DataNode,
    regions: DataNode | None,
    upright: bool,
    gpu_options: Mapping[str, Any] | None,
) -> DataNode:
    """The regions of admitted images, or all of them; on the GPU if there are `gpu_options`."""
    is_jpeg, split = sizes[IS_JPEG], internals.branches.split
    (jpegs, flat), (_, flat_sizes) = split(data, is_jpeg), split(sizes, is_jpeg)
    bounds = None
    if regions is not None:
        of_jpegs, _ = split(regions, is_jpeg)
        bounds = of_jpegs[:2], of_jpegs[2:]
    height, width = flat_sizes[STORED.start + 1], flat_sizes[STORED.start]
    pixels = fn.reshape(flat, shape=fn.stack(height, width, width * 0 + 3), layout="HWC")
    if gpu_options is None:
        images = decoded_jpegs(jpegs, bounds, upright)
    else:
        images = decoded_jpegs(jpegs, bounds, upright, device="mixed", **gpu_options)
        pixels = pixels.gpu()
    return internals.branches.merge(images, pixels, is_jpeg)


def resize_arguments(cuts: Cuts) -> NDArray[np.float32]:
    """The table that `resampled` takes: four pairs of y and x, and whether to mirror."""
    place = cuts[:, PLACE]
    size = place[:, 2:] - place[:, :2]
    pairs = [cuts[:, BOX][:, :2], cuts[:, BOX][:, 2:], size, -place[:, :2]]
    return np.column_stack([*(pair[:, ::-1] for pair in pairs), cuts[:, MIRROR]]).astype(np.float32)


def resampled(images: DataNode, arguments: DataNode, target: Target, padded: bool) -> DataNode:
    """What the kernel does, by operators that run on a GPU."""
    images = fn.resize(
        images,
        roi_start=arguments[0:2],
        roi_end=arguments[2:4],
        size=arguments[4:6],
        interp_type=types.INTERP_CUBIC if target.bicubic else types.INTERP_LINEAR,
        antialias=True,
    )
    if padded:
        images = fn.slice(
            images,
            start=fn.cast(arguments[6:8], dtype=types.INT32),
            shape=[target.height, target.width],
            axis_names="HW",
            out_of_bounds_policy="pad",
            fill_values=list(target.fill),
        )
    return encoded(images, target.encoding, mirror=fn.cast(arguments[8], dtype=types.INT32))


def encoded(images: DataNode, encoding: Encoding, mirror: DataNode | int = 0) -> DataNode:
    """Normalise and lay out."""
    return fn.crop_mirror_normalize(
        images,
        mirror=mirror,
        mean=encoding.mean.tolist(),
        std=encoding.std.tolist(),
        output_layout=encoding.layout,
        dtype=DALI_TYPES[encoding.dtype],
    )
