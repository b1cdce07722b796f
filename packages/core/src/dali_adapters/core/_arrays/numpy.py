"""NumPy, the framework that every install has."""

import pickle
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .adapter import Adapter


class NumPyAdapter(Adapter):
    """Batches as `numpy.ndarray`."""

    name = "numpy"
    array_types = (np.ndarray, np.generic)

    def from_numpy(self, array: NDArray[Any], gpu: int | None = None) -> NDArray[Any]:
        return array

    def to_numpy(self, value: Any) -> NDArray[Any]:
        if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
            raise ValueError("a masked array would lose its mask; call .filled() on it first")
        return np.asarray(value)

    def is_plain(self, value: Any) -> bool:
        return not isinstance(value, np.ma.MaskedArray)

    def seed(self, seed: int) -> None:
        np.random.seed([seed & 0xFFFFFFFF, seed >> 32])

    def random_state(self) -> object:
        return pickle.dumps(np.random.get_state(legacy=False))


def is_numeric(dtype: np.dtype[Any]) -> bool:
    """Whether a tensor can hold `dtype`. Extension types such as bfloat16 count."""
    return dtype.kind in "biufc" or dtype.type.__module__.startswith("ml_dtypes")


def held_as(value: complex, dtype: np.dtype[Any]) -> NDArray[Any] | None:
    """`value` as `dtype`; None if that would change it. Floats may round, but not to 0 or inf."""
    given = np.array(value)
    if given.dtype.kind == "O" or (given.dtype.kind == "c" and dtype.kind != "c"):
        return None
    with np.errstate(all="ignore"):
        held = given.astype(dtype)
    if dtype.kind in "biu":
        return held if held.item() == given.item() else None
    fits = (held == 0) == (given == 0) and np.isfinite(held) == np.isfinite(given)
    return held if fits else None
