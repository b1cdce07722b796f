"""Images, and the boxes, points and masks that go with them.

Inside a graph these take and give nodes. Outside one, all that is not random takes a single
sample, and gives NumPy arrays at once.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ._dali.availability import require_dali
from ._dali.vision.autograph import unconverted
from ._images import options
from ._images.annotations import moved_boxes, moved_points
from ._images.formats import pixels_of
from ._images.immediate import IMAGE_TYPES, ImmediateView
from ._images.options import Channels, CropKind, Interpolation, Layout

if TYPE_CHECKING:
    from ._dali.vision.view import GraphView

__all__ = [
    "IMAGENET_MEAN",
    "IMAGENET_STD",
    "View",
    "color_jitter",
    "decode",
    "erase",
    "normalize",
    "view",
]

IMAGENET_MEAN = (0.485, 0.456, 0.406)
"""The mean of each RGB channel over ImageNet, in units of 0 to 1."""

IMAGENET_STD = (0.229, 0.224, 0.225)
"""The standard deviation of each RGB channel over ImageNet, in units of 0 to 1."""


class View:
    """One choice of crop and flip for each sample. Whatever is taken from it lines up.

    `view` makes one. Coordinates are pixels, with the image's top left corner at 0, 0.
    """

    def __init__(self, framing: options.Framing, maker: "GraphView | ImmediateView") -> None:
        self._framing = framing
        self._maker = maker

    @unconverted
    def image(
        self,
        *,
        interpolation: Interpolation = "bilinear",
        mean: Channels | None = None,
        std: Channels | None = None,
        layout: Layout = "HWC",
        dtype: Any = None,
        fill: int | Sequence[int] = 0,
    ) -> Any:
        """The RGB pixels.

        Args:
            interpolation: The filter. Both are Pillow's, and antialiased.
            mean: What to subtract, in units of 0 to 1: one number, or one for each channel.
            std: What to divide by, likewise.
            layout: The order of the result's axes.
            dtype: uint8, float16 or float32. By default float32 with `mean` or `std`, else uint8.
                Without them the values are levels of 0 to 255 in every type.
            fill: The colour around a ``"fit"``, in levels of 0 to 255, before it is normalised.
        """
        encoding = options.checked_encoding(mean, std, layout, dtype)
        target = options.checked_target(self._framing, interpolation, fill, encoding)
        return self._maker.image(target)

    @unconverted
    def boxes(self, boxes: Any, *alongside: Any, min_visible: float = 0.0) -> Any:
        """Move boxes from the image to the result, and clip them. Those left empty are dropped.

        Args:
            boxes: Shape ``(n, 4)``, as x0, y0, x1, y1.
            alongside: Arrays with a row for each box, such as labels. They lose the same rows.
            min_visible: Also drop a box if a smaller share of its area is in view.

        Returns:
            The boxes, as float32; or with `alongside`, a tuple of the boxes and those arrays.
        """
        share = options.checked_share("min_visible", min_visible)
        move = partial(moved_boxes, self._framing, share)
        results = self._maker.follow(move, [boxes, *alongside])
        return tuple(results) if alongside else results[0]

    @unconverted
    def points(self, points: Any) -> Any:
        """Move points, as floats. Their last axis starts with x and y, and the rest of it is kept.

        None is dropped or clipped, and a flip does not swap left and right keypoints.
        """
        return self._maker.follow(partial(moved_points, self._framing), [points])[0]

    @unconverted
    def mask(self, mask: Any, *, fill: float = 0) -> Any:
        """Crop and resize a mask by nearest neighbour, so that it keeps its type and its values.

        Args:
            mask: The bytes of an image file with one channel or a palette, such a PIL image, or an
                array ``(H, W)`` or ``(n, H, W)``. It must have the size of the image.
            fill: The value around a ``"fit"``.
        """
        options.check_mask_fill(self._framing, fill)
        return self._maker.mask(mask, fill)


@unconverted
def view(
    encoded: Any,
    size: int | Sequence[int],
    *,
    crop: CropKind = "center",
    crop_pct: float | None = None,
    area: tuple[float, float] = options.AREA,
    ratio: tuple[float, float] = options.RATIO,
    flip: bool = False,
    upright: bool = True,
    decoder_options: Mapping[str, Any] | None = None,
) -> View:
    """Choose a crop and a flip for each sample. Several views of one field share one decode.

    Args:
        encoded: The bytes of an image file, a PIL image, or uint8 HWC pixels; or a node of those.
        size: The side of the result, or its height and width.
        crop: ``"center"`` for the evaluation crop of torchvision and timm, ``"random"`` for the
            usual training crop, ``"fit"`` for the whole image in its own shape, centred and padded,
            or None to stretch the whole image.
        crop_pct: For ``"center"``: the short side is resized to ``floor(size / crop_pct)``, and the
            middle is cut out. By default 0.875.
        area: For ``"random"``: the range of the crop's share of the image.
        ratio: For ``"random"``: the range of its width over its height.
        flip: Whether to mirror a random half of the samples.
        upright: Whether to turn the image as its EXIF orientation says. Boxes, points and masks
            must refer to the turned image if so, and to the stored pixels if not.
        decoder_options: Tuning arguments of DALI's GPU decoder, such as ``hw_decoder_load``.
    """
    framing = options.checked_framing(size, crop, crop_pct, area, ratio, flip, upright)
    return _view("view", encoded, framing, decoder_options)


@unconverted
def decode(
    encoded: Any,
    size: int | Sequence[int],
    *,
    crop: CropKind = "center",
    flip: bool = False,
    mean: Channels | None = None,
    std: Channels | None = None,
    layout: Layout = "HWC",
    dtype: Any = None,
    area: tuple[float, float] = options.AREA,
    ratio: tuple[float, float] = options.RATIO,
    crop_pct: float | None = None,
    interpolation: Interpolation = "bilinear",
    fill: int | Sequence[int] = 0,
    upright: bool = True,
    decoder_options: Mapping[str, Any] | None = None,
) -> Any:
    """Decode to RGB, crop and resize: ``view(...).image(...)``, with the arguments of both."""
    framing = options.checked_framing(size, crop, crop_pct, area, ratio, flip, upright)
    encoding = options.checked_encoding(mean, std, layout, dtype)
    target = options.checked_target(framing, interpolation, fill, encoding)
    return _view("decode", encoded, framing, decoder_options)._maker.image(target)


@unconverted
def normalize(
    image: Any,
    mean: Channels | None = IMAGENET_MEAN,
    std: Channels | None = IMAGENET_STD,
    *,
    layout: Layout = "CHW",
    dtype: Any = None,
) -> Any:
    """Normalise uint8 HWC pixels, after other operators. The arguments are as in `View.image`."""
    encoding = options.checked_encoding(mean, std, layout, dtype)
    if isinstance(image, IMAGE_TYPES):
        is_gray = getattr(image, "shape", ())[2:] == (1,) or getattr(image, "mode", "") == "L"
        channels = 1 if is_gray else 3
        return encoding.apply(pixels_of(image, upright=False)[..., :channels])
    _require_node("normalize", image)
    from ._dali.vision import augment

    return augment.normalize(image, encoding)


@unconverted
def color_jitter(
    image: Any,
    brightness: Channels = 0,
    contrast: Channels = 0,
    saturation: Channels = 0,
    hue: Channels = 0,
    *,
    p: float = 1,
) -> Any:
    """Change the colours of a node of uint8 HWC pixels at random, in torchvision's ranges.

    Args:
        brightness: A factor is drawn from within this distance of 1, or from ``(low, high)``.
        contrast: Likewise.
        saturation: Likewise.
        hue: The share of a full turn is drawn from within this distance of 0; at most 0.5.
        p: The share of the samples that is changed.
    """
    factors = {"brightness": brightness, "contrast": contrast, "saturation": saturation}
    ranges = {name: options.checked_jitter(name, v, 1, 0, np.inf) for name, v in factors.items()}
    ranges["hue"] = options.checked_jitter("hue", hue, 0, -0.5, 0.5)
    share = options.checked_share("p", p)
    _require_node("color_jitter", image)
    from ._dali.vision import augment

    return augment.color_jitter(image, p=share, **ranges)


@unconverted
def erase(
    image: Any,
    *,
    p: float = 0.5,
    area: tuple[float, float] = (0.02, 0.33),
    ratio: tuple[float, float] = (0.3, 3.3),
    fill: Channels = 0,
) -> Any:
    """Fill a random box of a node of images, as torchvision's ``RandomErasing`` does.

    Args:
        image: Of any type, HWC or CHW. Once it is normalised, 0 is the mean colour.
        p: The share of the samples that gets a box.
        area: The range of the box's share of the image.
        ratio: The range of its height over its width, as in torchvision.
        fill: Its value: one number, or one for each channel. The image's type must hold it.
    """
    share = options.checked_share("p", p)
    areas = options.checked_range("area", area, most=1)
    ratios = options.checked_range("ratio", ratio, most=np.inf)
    values = options.checked_erase_fill(fill)
    _require_node("erase", image)
    from ._dali.vision import augment

    return augment.erase(image, share, areas, ratios, values)


def _view(
    name: str, encoded: object, framing: options.Framing, decoder_options: Mapping[str, Any] | None
) -> View:
    tuning = options.checked_decoder_options(decoder_options)
    if isinstance(encoded, IMAGE_TYPES):
        return View(framing, ImmediateView(encoded, framing))
    _require_node(name, encoded, "the bytes of an image file, a PIL image or uint8 pixels, or ")
    from ._dali.vision.view import GraphView

    return View(framing, GraphView(encoded, framing, tuning, alone=name == "decode"))


def _require_node(name: str, value: object, otherwise: str = "") -> None:
    require_dali(f"vision.{name}")
    from ._dali.vision.view import is_node

    if is_node(value):
        return
    found = f"{value!r:.200}"
    if isinstance(value, Mapping):
        found = f"a {type(value).__name__}; pass one of its fields {list(value)}"
    raise TypeError(
        f"vision.{name} takes {otherwise}a field of images inside `graph` or a pipeline. It was "
        f"given {found}"
    )
