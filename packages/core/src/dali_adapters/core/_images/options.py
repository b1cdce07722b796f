"""The arguments of `vision.decode`, checked."""

import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

_DTYPES = ("uint8", "float16", "float32")
_DALI_NAMES = {"FLOAT": "float32", "FLOAT16": "float16", "UINT8": "uint8"}


@dataclass(frozen=True)
class Options:
    """What to make of each image."""

    height: int
    width: int
    crop: str | None
    area: tuple[float, float]
    ratio: tuple[float, float]
    flip: bool
    mean: NDArray[np.float32]
    """For each channel, in levels of 0 to 255."""

    std: NDArray[np.float32]
    layout: str
    dtype: np.dtype[Any]

    @property
    def shape(self) -> tuple[int, int, int]:
        """The shape of one result."""
        return (
            (3, self.height, self.width) if self.layout == "CHW" else (self.height, self.width, 3)
        )

    @property
    def scale(self) -> NDArray[np.float32]:
        """For each channel, what a level is multiplied by."""
        return np.reciprocal(self.std)

    @property
    def shift(self) -> NDArray[np.float32]:
        """For each channel, what is then added."""
        return -self.mean / self.std


def checked_options(
    size: Any,
    crop: Any,
    area: Any,
    ratio: Any,
    flip: Any,
    mean: Any,
    std: Any,
    layout: Any,
    dtype: Any,
) -> Options:
    """The options, or an error that names the argument."""
    sides = tuple(size) if isinstance(size, (tuple, list)) else (size, size)
    if len(sides) != 2 or not all(isinstance(n, numbers.Integral) and int(n) > 0 for n in sides):
        raise ValueError(f"size must be a positive int, or (height, width), not {size!r}")
    if crop not in ("random", "center", None):
        raise ValueError(f'crop must be "random", "center" or None, not {crop!r}')
    if layout not in ("HWC", "CHW"):
        raise ValueError(f'layout must be "HWC" or "CHW", not {layout!r}')
    if not isinstance(flip, (bool, np.bool_)):
        raise TypeError(
            f"flip must be True or False, not a {type(flip).__name__}; to choose which samples are "
            "mirrored, apply fn.flip to the result"
        )
    means, stds = _levels("mean", mean, default=0), _levels("std", std, default=255)
    if not stds.all():
        raise ValueError(f"std must not be zero, but is {std!r}")
    normalised = mean is not None or std is not None
    return Options(
        int(sides[0]),
        int(sides[1]),
        crop,
        _range("area", area, most=1),
        _range("ratio", ratio, most=float("inf")),
        bool(flip),
        means,
        stds if normalised else np.ones(3, np.float32),
        layout,
        _dtype(dtype, normalised),
    )


def _levels(name: str, value: Any, default: int) -> NDArray[np.float32]:
    if value is None:
        return np.full(3, default, np.float32)
    shares = np.asarray(value, np.float64).ravel()
    if shares.size not in (1, 3) or not ((shares >= 0) & (shares <= 1)).all():
        raise ValueError(
            f"{name} must be one number or three, in units of 0 to 1, not {value!r}; divide "
            "levels of 0 to 255 by 255"
        )
    return np.broadcast_to(shares * 255, 3).astype(np.float32)


def _range(name: str, value: Any, most: float) -> tuple[float, float]:
    if np.shape(value) != (2,) or not 0 < value[0] <= value[1] <= most:
        raise ValueError(
            f"{name} must be (low, high) with 0 < low <= high <= {most}, not {value!r}"
        )
    return float(value[0]), float(value[1])


def _dtype(dtype: Any, normalised: bool) -> np.dtype[Any]:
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
