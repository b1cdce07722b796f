"""Choose among the items of sources: `subset`, `split` and `mix`."""

import itertools
import math
import numbers
import warnings
from collections.abc import Iterable, Mapping, Sequence, Set
from fractions import Fraction
from typing import Any

import numpy as np

from ..._arguments import integer
from ..._arrays.host import is_array_type, to_numpy
from ..._arrays.registry import adapter_for
from ..contract import BaseSource
from .combined import Combined
from .maps import Indices, Interleave, Picks, RandomPicks
from .parts import checked_parts

_FRACTIONS_TOLERANCE = 1e-6


def subset(source: Any, indices: Iterable[int]) -> Combined:
    """The items of `source` at `indices`, in that order; or those where a mask is true.

    Our own sources can also be sliced. A slice or a `range` takes no memory.
    """
    [part] = checked_parts([source])
    picks = indices if isinstance(indices, range) else _index_array(indices, part.length)
    if not len(picks):
        raise ValueError("the subset would be empty; check the filter that chose its indices")
    for index in (picks[0], picks[-1]) if isinstance(picks, range) else (picks.min(), picks.max()):
        if not 0 <= index < part.length:
            raise IndexError(
                f"index {index} is out of range; the source has indices 0 to {part.length - 1}"
            )
    if part.varies and not isinstance(picks, range):
        warnings.warn(
            "a mix has other samples at an index in each epoch, so these indices will not keep to "
            "the samples that they were chosen for; pick from each source first, and then mix",
            stacklevel=2,
        )
    return Combined([part], Picks(picks if isinstance(picks, range) else picks.astype(np.int64)))


def split(source: Any, fractions: Iterable[float], seed: int = 0) -> list[Combined]:
    """Disjoint random parts of `source` that together are the whole, the same on every machine.

    `fractions` add up to 1, or are numbers of samples that add up to the source's length.
    """
    [part] = checked_parts([source])
    shares, seed = _shares("fractions", fractions), integer("seed", seed)
    are_counts = sum(shares) == part.length and all(share.denominator == 1 for share in shares)
    if not are_counts and abs(float(sum(shares)) - 1) > _FRACTIONS_TOLERANCE:
        raise ValueError(
            f"fractions add up to {float(sum(shares)):.10g}; they must add up to 1, or be numbers "
            f"of samples that add up to {part.length}"
        )
    counts = _apportion(part.length, shares)
    if 0 in counts:
        raise ValueError(
            f"part {counts.index(0)} of the split would be empty, as {part.length} samples divide "
            f"into {counts}; raise its fraction"
        )
    if part.varies:
        warnings.warn(
            "a mix has other samples at an index in each epoch, so the parts of its split will "
            "share samples; split each source first, and then mix",
            stacklevel=2,
        )
    bounds = itertools.pairwise([0, *itertools.accumulate(counts)])
    return [Combined([part], RandomPicks(*each, part.length, seed)) for each in bounds]


def mix(
    sources: Sequence[Any], weights: Iterable[float], length: int | None = None, seed: int = 0
) -> Combined:
    """Each epoch has `length` items of `sources`, in the exact shares of `weights`.

    By default that is as many as all sources have. Over the epochs, each source gives all of its
    items before it repeats one. An item depends only on `seed`, the epoch and the index.
    """
    if not isinstance(sources, (list, tuple)):
        kind = "one source" if isinstance(sources, BaseSource) else f"a {type(sources).__name__}"
        raise TypeError(f"mix takes a list of sources, not {kind}")
    parts, shares = checked_parts(sources), _shares("weights", weights)
    if len(shares) != len(parts):
        raise ValueError(f"there are {len(shares)} weights for {len(parts)} sources; give one each")
    if not any(shares):
        raise ValueError("the weights are all zero; at least one must be positive")
    lengths = [part.length for part in parts]
    length = sum(lengths) if length is None else integer("length", length, least=1)
    counts = _apportion(length, shares)
    for number, share in enumerate(shares):
        if share and not counts[number]:
            raise ValueError(
                f"the share of source {number} would be empty in an epoch of {length} samples; "
                f"raise its weight, or pass length={math.ceil(sum(shares) / share)} or more"
            )
    return Combined(parts, Interleave(counts, lengths, integer("seed", seed)))


def _index_array(indices: Any, length: int) -> Indices:
    if isinstance(indices, (Set, Mapping)) or not isinstance(indices, Iterable):
        raise TypeError(f"indices must be a list or an array, not a {type(indices).__name__}")
    kind: type = type(indices)
    if adapter_for(kind):
        array = to_numpy(indices)
    else:  # Arrow's arrays iterate as scalars of their own.
        array = np.asarray(indices if hasattr(indices, "__array__") else list(indices))
    if array.dtype == bool and array.shape == (length,):
        return np.flatnonzero(array)
    if array.size and (array.dtype.kind not in "iu" or array.ndim != 1):
        raise TypeError(
            f"indices must be integers on one axis, or a mask of {length} bools, but are "
            f"{array.dtype} of shape {array.shape}"
        )
    return array


def _shares(name: str, given: Any) -> list[Fraction]:
    """The numbers as they were written, so that 0.7 to 0.3 is exactly 7 to 3."""
    if isinstance(given, (str, Set, Mapping)) or not isinstance(given, Iterable):
        raise TypeError(f"{name} must be a list of numbers, such as [0.9, 0.1], not {given!r}")
    kind: type = type(given)
    values = list(to_numpy(given) if is_array_type(kind) else given)
    for value in values:
        if not isinstance(value, numbers.Real) or isinstance(value, bool):
            raise TypeError(f"{name} must be numbers, but one is {value!r}")
        if not math.isfinite(value) or value < 0:
            raise ValueError(f"{name} must be finite and not negative, but one is {value}")
    return [Fraction(str(value)) for value in values]


def _apportion(total: int, shares: Sequence[Fraction]) -> list[int]:
    """Whole numbers that add up to `total`. What rounding leaves goes to the largest remainders."""
    whole = sum(shares)
    exact = [total * share / whole for share in shares]
    counts = list(map(math.floor, exact))
    by_remainder = sorted(range(len(exact)), key=lambda n: (counts[n] - exact[n], counts[n]))
    for number in by_remainder[: total - sum(counts)]:
        counts[number] += 1
    return counts
