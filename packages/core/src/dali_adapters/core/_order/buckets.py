"""Batches of samples of like length. Saved states depend on these results."""

import bisect
import hashlib
import itertools
import math
import numbers
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from .._arguments import integer
from .._arrays.host import is_array_type, to_numpy
from .._keys import derive_key
from .._permutation import shuffled

# A bucket takes the samples that are shorter than its longest by at most this share, and then
# fills its last batch. Where lengths lie dense, half of this share is padding.
_SPREAD = 1 / 12
_AT_ONCE = 1 << 15  # Positions whose shuffle stays in the CPU's cache.


class Buckets:
    """A function from the epoch to its batches, of which every epoch has the same number.

    The samples are sorted by length and cut into buckets, once. A bucket's longest sample fixes
    the size of its batches, and an epoch only decides which of its samples go together.
    """

    def __init__(
        self, lengths: NDArray[Any], max_tokens: float, max_samples: int | None, seed: int
    ) -> None:
        self.sample_count = len(lengths)
        self._seed = seed
        digest = hashlib.sha256(lengths.astype("<f8").data).hexdigest()
        self._facts = {
            "batches": "buckets",
            "bucket lengths (as a hash)": digest[:16],
            "max_tokens": max_tokens,
            "max_samples": max_samples,
            "bucket seed": seed,
        }
        by_length = _stable_order(lengths)
        self._members = by_length.astype(np.min_scalar_type(len(lengths)))
        longest_first = _cut(lengths[by_length], max_tokens, max_samples or len(lengths))
        self._buckets = list(longest_first)[::-1]
        starts = [np.arange(bucket.start, bucket.stop, bucket.step) for bucket in self._buckets]
        self._bounds = np.concatenate([*starts, [len(lengths)]])

    def __call__(self, epoch: int) -> Sequence[list[int]]:
        return _Epoch(self, integer("the epoch", epoch, least=0))

    def __repr__(self) -> str:
        return f"<buckets: {self.sample_count:,} samples in {self.batch_count:,} batches>"

    @property
    def batch_count(self) -> int:
        """The number of batches in each epoch."""
        return len(self._bounds) - 1

    def identity(self) -> dict[str, Any]:
        """JSON-safe facts that a saved state must agree with."""
        return self._facts

    def plan(self, epoch: int) -> tuple[NDArray[Any], NDArray[np.int64]]:
        """All indices, and for each batch of `epoch` where it starts and stops among them."""
        members = np.empty_like(self._members)
        for bucket in self._buckets:
            places = slice(bucket.start, bucket.stop)
            key = derive_key(self._seed, epoch, "bucket", bucket.start)
            members[places] = self._members[places][_permutation(bucket.stop - bucket.start, key)]
        order = _permutation(self.batch_count, derive_key(self._seed, epoch, "batches"))
        return members, np.stack([self._bounds[order], self._bounds[order + 1]], axis=1)


class _Epoch(Sequence[list[int]]):
    """One epoch's batches. Their number is known without planning them."""

    def __init__(self, buckets: Buckets, epoch: int) -> None:
        self._buckets = buckets
        self._epoch = epoch

    def __len__(self) -> int:
        return self._buckets.batch_count

    @overload
    def __getitem__(self, number: int) -> list[int]: ...
    @overload
    def __getitem__(self, number: slice) -> list[list[int]]: ...
    def __getitem__(self, number: int | slice) -> list[int] | list[list[int]]:
        if isinstance(number, slice):
            return [self[each] for each in range(len(self))[number]]
        members, bounds = self._plan
        start, stop = bounds[number].tolist()
        batch: list[int] = members[start:stop].tolist()
        return batch

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    @cached_property
    def _plan(self) -> tuple[NDArray[Any], NDArray[np.int64]]:
        return self._buckets.plan(self._epoch)


def buckets(
    lengths: Iterable[float], *, max_tokens: float, max_samples: int | None = None, seed: int = 0
) -> Buckets:
    """For a loader's `batches`: samples of like length together, anew in each epoch.

    Args:
        lengths: The length of each sample of the source, in any unit.
        max_tokens: The most that a batch's rows times its longest sample may be.
        max_samples: The most rows that a batch may have.
        seed: Decides the batches and their order. The same on every rank.
    """
    if isinstance(max_tokens, bool) or not isinstance(max_tokens, numbers.Real):
        raise TypeError(f"max_tokens must be a number, not {max_tokens!r}")
    if not 0 < max_tokens < math.inf:
        raise ValueError(f"max_tokens must be positive and finite, not {max_tokens}")
    most = int(max_tokens) if max_tokens == int(max_tokens) else float(max_tokens)
    if max_samples is not None:
        max_samples = integer("max_samples", max_samples, least=1)
    return Buckets(_checked_lengths(lengths, most), most, max_samples, integer("seed", seed))


def _checked_lengths(lengths: Any, max_tokens: float) -> NDArray[Any]:
    kind: type = type(lengths)
    if is_array_type(kind):
        lengths = to_numpy(lengths)
    array = np.asarray(list(lengths) if isinstance(lengths, Iterator) else lengths)
    if array.ndim != 1 or not array.size or array.dtype.kind not in "iuf":
        raise ValueError(
            f"lengths must be one number for each sample, but are {array.dtype} of shape "
            f"{array.shape}"
        )
    if not array.min() >= 0:
        index = int(np.argmin(array >= 0))
        raise ValueError(f"sample {index} has length {array[index]}; lengths must be 0 or more")
    if (longest := array.max().item()) > max_tokens:
        raise ValueError(
            f"sample {array.argmax()} has length {longest}, but max_tokens is {max_tokens}; raise "
            "that, or leave the longest samples out with subset()"
        )
    return array.astype(np.float64 if array.dtype.kind == "f" else np.min_scalar_type(longest))


def _stable_order(lengths: NDArray[Any]) -> NDArray[np.int64]:
    """A stable argsort, from plain sorts of digits and places, which NumPy does far faster."""
    # Floats without a sign sort as their bits do, and -0.0 has one.
    bits = np.abs(lengths).view(f"u{lengths.itemsize}")
    places, width = np.arange(len(bits), dtype=np.uint64), len(bits).bit_length()
    order = places.view(np.int64)
    for shift in range(0, 8 * bits.itemsize, 64 - width):
        keys = bits[order].astype(np.uint64, copy=False) >> shift << width | places
        keys.sort()
        order = order[keys.view(np.int64) & (1 << width) - 1]
    return order


def _cut(ascending: NDArray[Any], max_tokens: float, max_samples: int) -> Iterator[range]:
    """The buckets, longest first. Each is a range of places whose step is its batch size."""
    stop = len(ascending)
    while stop:
        longest = ascending[stop - 1].item()
        rows = min(int(max_tokens // longest), max_samples) if longest else max_samples
        like = stop - bisect.bisect_left(ascending, longest * (1 - _SPREAD), hi=stop, key=float)
        start = max(stop - math.ceil(like / rows) * rows, 0)
        yield range(start, stop, rows)
        stop = start


def _permutation(count: int, key: int) -> NDArray[np.int64]:
    bounds = itertools.pairwise([*range(0, count, _AT_ONCE), count])
    return np.concatenate([shuffled(np.arange(*each), count, count, key) for each in bounds])
