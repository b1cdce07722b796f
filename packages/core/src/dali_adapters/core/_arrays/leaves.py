"""What one leaf of a sample is: an array, something that reads as one, or an object."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._limits import limits
from .host import is_array_type, to_numpy
from .numpy import is_numeric
from .structure import is_container_type

_NUMBERS = (int, float, complex, np.number, np.bool_)
_EXACT_IN_FLOAT64 = 2**53


def as_array(leaf: Any) -> NDArray[Any] | None:
    """An array, a number or a regular list of numbers as a NumPy array; anything else as None."""
    kind: type = type(leaf)
    if is_array_type(kind):
        array = to_numpy(leaf)
        if not is_numeric(array.dtype):
            return None
        return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))
    if is_container_type(kind):
        raise ValueError(f"it is a {kind.__name__}, but in the first sample it is a single value")
    return _from_numbers(leaf) if _starts_with_number(leaf) else None


def _starts_with_number(leaf: Any) -> bool:
    """Whether the first innermost item is a number, or there is none."""
    for _ in range(limits.max_depth):
        if not isinstance(leaf, (list, tuple)) or hasattr(leaf, "_fields"):
            return isinstance(leaf, _NUMBERS)
        if not leaf:
            return True
        leaf = leaf[0]
    raise ValueError(
        f"it is a list that contains itself or is nested more than {limits.max_depth} levels "
        "deep; flatten it, or raise dali_adapters.core.limits.max_depth"
    )


def _from_numbers(numbers: Any) -> NDArray[Any] | None:
    try:
        array = np.array(numbers)
    except ValueError:  # Rows of different lengths.
        return None
    kind = array.dtype.kind
    # NumPy turns an int that is too large into uint64, an object, or a nearby float.
    if kind in "uO" or (kind in "fc" and (abs(array) >= _EXACT_IN_FLOAT64).any()):
        for number in np.array(numbers, object).flat:
            if not isinstance(number, _NUMBERS):
                return None
            if isinstance(number, int) and not -(2**63) <= number < 2**63:
                raise ValueError(f"{number} does not fit int64; store it as a str or a float")
            if isinstance(number, int) and kind in "fc" and float(number) != number:
                raise ValueError(f"{number} would change as a float; do not mix it with floats")
    return array if is_numeric(array.dtype) else None
