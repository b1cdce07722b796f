"""The arguments of `vision`, checked."""

import numbers
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Range = tuple[float, float]
Channels = float | Sequence[float]
CropKind = Literal["random", "center", "fit"] | None
Interpolation = Literal["bilinear", "bicubic"]
Layout = Literal["HWC", "CHW"]

CROP_PCT = 0.875
AREA: Range = (0.08, 1.0)
RATIO: Range = (3 / 4, 4 / 3)

_TUNING = (
    "affine",
    "device_memory_padding",
    "host_memory_padding",
    "hw_decoder_load",
    "hybrid_huffman_threshold",
    "preallocate_height_hint",
    "preallocate_width_hint",
)
_DTYPES = ("uint8", "float16", "float32")
_DALI_NAMES = {"FLOAT": "float32", "FLOAT16": "float16", "UINT8": "uint8"}


@dataclass(frozen=True)
class Framing:
    """Which part of each image a view shows."""

    height: int
    width: int
    crop: CropKind
    crop_pct: float
    area: Range
    ratio: Range
    flip: bool
    upright: bool

    @property
    def draws(self) -> int:
        """The number of random choices."""
        return (self.crop == "random") + self.flip


@dataclass(frozen=True, eq=False)
class Encoding:
    """How levels of 0 to 255 are written to a result."""

    mean: NDArray[np.float32]
    """In levels: one for all channels, or one for each."""

    std: NDArray[np.float32]
    layout: Layout
    dtype: np.dtype[Any]

    @property
    def scale(self) -> NDArray[np.float32]:
        """What a level is multiplied by."""
        return np.reciprocal(self.std)

    @property
    def shift(self) -> NDArray[np.float32]:
        """What is then added."""
        return -self.mean / self.std

    def apply(self, pixels: NDArray[np.uint8]) -> NDArray[Any]:
        """A new array from HWC pixels."""
        values = pixels if self.dtype == np.uint8 else pixels * self.scale + self.shift
        arranged = np.moveaxis(values, -1, -3) if self.layout == "CHW" else values
        return np.array(arranged, self.dtype, order="C")


@dataclass(frozen=True, eq=False)
class Target:
    """What to make of each crop."""

    height: int
    width: int
    bicubic: bool
    fill: tuple[int, ...]
    """The level of each channel where the image does not cover the result."""

    encoding: Encoding

    @property
    def shape(self) -> tuple[int, int, int]:
        """The shape of one result."""
        planar = self.encoding.layout == "CHW"
        return (3, self.height, self.width) if planar else (self.height, self.width, 3)


def checked_framing(
    size: int | Sequence[int],
    crop: CropKind,
    crop_pct: float | None,
    area: Range,
    ratio: Range,
    flip: bool,
    upright: bool,
) -> Framing:
    """The framing, or an error that names the argument."""
    sides = np.array(size if np.ndim(size) else (size, size))
    if sides.shape != (2,) or sides.dtype.kind not in "iu" or sides.min() < 1:
        raise ValueError(f"size must be a positive int, or (height, width), not {size!r}")
    if crop not in ("random", "center", "fit", None):
        raise ValueError(f'crop must be "random", "center", "fit" or None, not {crop!r}')
    if not isinstance(flip, (bool, np.bool_)):
        raise TypeError(
            f"flip must be True or False, not a {type(flip).__name__}; to choose which samples are "
            "mirrored, apply fn.flip to the result"
        )
    if not isinstance(upright, (bool, np.bool_)):
        raise TypeError(f"upright must be True or False, not a {type(upright).__name__}")
    if crop_pct is not None and crop != "center":
        raise ValueError(f'crop_pct is for crop="center", and crop={crop!r} would ignore it')
    if crop_pct is not None and not (_is_number(crop_pct) and 0 < crop_pct <= 1):
        raise ValueError(f"crop_pct must be above 0 and at most 1, not {crop_pct!r}")
    framing = Framing(
        int(sides[0]),
        int(sides[1]),
        crop,
        CROP_PCT if crop_pct is None else float(crop_pct),
        checked_range("area", area, most=1),
        checked_range("ratio", ratio, most=float("inf")),
        bool(flip),
        bool(upright),
    )
    if crop != "random" and (framing.area, framing.ratio) != (AREA, RATIO):
        message = f'area and ratio are for crop="random", and crop={crop!r} ignores them'
        warnings.warn(message, stacklevel=3)
    return framing


def checked_encoding(
    mean: Channels | None, std: Channels | None, layout: Layout, dtype: object
) -> Encoding:
    """The encoding, or an error that names the argument."""
    if layout not in ("HWC", "CHW"):
        raise ValueError(f'layout must be "HWC" or "CHW", not {layout!r}')
    means, stds = _levels("mean", mean, default=0), _levels("std", std, default=255)
    if not stds.all():
        raise ValueError(f"std must not be zero, but is {std!r}")
    normalised = mean is not None or std is not None
    return Encoding(
        means, stds if normalised else np.ones(1, np.float32), layout, _dtype(dtype, normalised)
    )


def checked_target(
    framing: Framing, interpolation: Interpolation, fill: Channels, encoding: Encoding
) -> Target:
    """The target, or an error that names the argument."""
    if interpolation not in ("bilinear", "bicubic"):
        raise ValueError(f'interpolation must be "bilinear" or "bicubic", not {interpolation!r}')
    levels = np.ravel(fill)
    if levels.size not in (1, 3) or not all(level in range(256) for level in levels.tolist()):
        raise ValueError(f"fill must be one level of 0 to 255, or three, not {fill!r}")
    _check_fill_is_used(framing, fill)
    colour = tuple(map(int, np.broadcast_to(levels, 3)))
    return Target(framing.height, framing.width, interpolation == "bicubic", colour, encoding)


def check_mask_fill(framing: Framing, fill: float) -> None:
    """Refuse a value that cannot pad a mask."""
    if not _is_number(fill):
        raise TypeError(f"fill must be one number, not {fill!r}")
    _check_fill_is_used(framing, fill)


def checked_decoder_options(given: Mapping[str, Any] | None) -> dict[str, Any]:
    """Checked on every machine, so that a mistake does not wait for one with a GPU."""
    if unknown := sorted(set(given or ()) - set(_TUNING)):
        raise ValueError(f"decoder_options takes {', '.join(_TUNING)}; not {unknown[0]!r}")
    return dict(given or ())


def checked_erase_fill(fill: Channels) -> list[float]:
    """One value, or one for each channel."""
    values = np.ravel(fill).tolist()
    if not values or not all(map(_is_number, values)):
        raise TypeError(f"fill must be one number, or one for each channel, not {fill!r}")
    return list(map(float, values))


def checked_range(name: str, value: Range, most: float) -> Range:
    """A pair of positive bounds."""
    if np.shape(value) != (2,) or not 0 < value[0] <= value[1] <= most:
        raise ValueError(
            f"{name} must be (low, high) with 0 < low <= high <= {most}, not {value!r}"
        )
    return float(value[0]), float(value[1])


def checked_share(name: str, value: float) -> float:
    """A number from 0 to 1."""
    if not (_is_number(value) and 0 <= value <= 1):
        raise ValueError(f"{name} must be a number from 0 to 1, not {value!r}")
    return float(value)


def checked_jitter(name: str, value: Channels, centre: float, least: float, most: float) -> Range:
    """The range that one number, or a pair, stands for in torchvision's `ColorJitter`."""
    bounds = np.asarray(value, np.float64)
    if bounds.ndim == 0:
        bounds = np.array([max(centre - float(bounds), least), centre + bounds])
    if bounds.shape != (2,) or not least <= bounds[0] <= bounds[1] <= most:
        raise ValueError(
            f"{name} must be a distance from {centre}, or (low, high), that stays within {least} "
            f"and {most}, not {value!r}"
        )
    return float(bounds[0]), float(bounds[1])


def _is_number(value: object) -> bool:
    return isinstance(value, (numbers.Real, np.bool_))


def _check_fill_is_used(framing: Framing, fill: Channels) -> None:
    if np.any(fill) and framing.crop != "fit":
        raise ValueError(f'fill is for crop="fit", and crop={framing.crop!r} would ignore it')


def _levels(name: str, value: Channels | None, default: int) -> NDArray[np.float32]:
    if value is None:
        return np.full(1, default, np.float32)
    shares = np.asarray(value, np.float64).ravel()
    if shares.size not in (1, 3) or not ((shares >= 0) & (shares <= 1)).all():
        raise ValueError(
            f"{name} must be one number or three, in units of 0 to 1, not {value!r}; divide "
            "levels of 0 to 255 by 255"
        )
    return (shares * 255).astype(np.float32)


def _dtype(dtype: object, normalised: bool) -> np.dtype[Any]:
    if dtype is None:
        return np.dtype("float32" if normalised else "uint8")
    # A NumPy, DALI or framework type, or a name: "torch.float16" and DALIDataType.FLOAT16 alike.
    name = str(getattr(dtype, "name", getattr(dtype, "__name__", dtype))).rpartition(".")[2]
    name = _DALI_NAMES.get(name, name)
    allowed = _DTYPES[1:] if normalised else _DTYPES
    if name not in allowed:
        condition = " with mean or std" if normalised else ""
        raise ValueError(f"dtype{condition} must be one of {', '.join(allowed)}, not {dtype!r}")
    return np.dtype(name)
