"""JAX's 32-bit types, without its silent overflow."""

from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray


def narrowed(array: NDArray[Any]) -> NDArray[Any]:
    """`array` in the type that JAX would give it. Floats are rounded, but nothing overflows."""
    dtype = jax.dtypes.canonicalize_dtype(array.dtype)
    if dtype == array.dtype:
        return array
    with np.errstate(over="ignore", under="ignore"):
        result: NDArray[Any] = array.astype(dtype)
    changed = result != array if dtype.kind in "iu" else np.isfinite(result) != np.isfinite(array)
    if changed.any():
        raise ValueError(
            f"the {array.dtype} value {array[changed][0]} does not fit {dtype}; call "
            'jax.config.update("jax_enable_x64", True), or store the field in smaller parts'
        )
    return result
