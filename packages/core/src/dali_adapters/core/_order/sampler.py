"""An order that the user gives."""

import itertools
import operator
from collections.abc import Iterable, Iterator
from typing import Any

from .._source.passes import Passes, known_length
from .steps import Entry


class Sampler:
    """An iterable of indices, or a function from the epoch to one."""

    def __init__(self, sampler: Any) -> None:
        self._sampler = sampler
        self._passes = Passes(sampler, "sampler")
        self._made: tuple[int, Iterable[Any]] | None = None
        self._epoch_we_set: int | None = 0

    def length(self, epoch: int) -> int | None:
        """How many indices `epoch` has, if that is known before it runs."""
        return known_length(self._indices(epoch))

    def entries(self, epoch: int, source_length: int) -> Iterator[Entry]:
        """The indices of `epoch`, checked against the source."""
        self._announce(epoch)
        indices = self._passes.open(self._indices(epoch))
        self._made = None
        # Samplers seed themselves from a global generator when first advanced. That must happen
        # now, on the caller's thread, or it would race with the training step.
        head = list(itertools.islice(indices, 1))
        return ((_checked(index, source_length), None) for index in itertools.chain(head, indices))

    def _indices(self, epoch: int) -> Iterable[Any]:
        if self._made is None or self._made[0] != epoch:
            self._made = epoch, self._passes.iterable(epoch)
        return self._made[1]

    def _announce(self, epoch: int) -> None:
        """Call the sampler's set_epoch, unless the user has shown that they do it themselves."""
        if not hasattr(self._sampler, "set_epoch") or self._epoch_we_set is None:
            return
        if getattr(self._sampler, "epoch", epoch) in (self._epoch_we_set, epoch):
            self._sampler.set_epoch(epoch)
            self._epoch_we_set = epoch
        else:
            self._epoch_we_set = None


def _checked(value: Any, length: int) -> int:
    try:
        if str(getattr(value, "dtype", type(value).__name__)).endswith("bool"):
            raise TypeError
        index = operator.index(value)
    except TypeError:
        raise TypeError(
            f"the sampler gave {value!r}; it must give single integer indices, not batches or masks"
        ) from None
    if not 0 <= index < length:
        raise IndexError(
            f"the sampler gave index {index}; the source has indices 0 to {length - 1}"
        )
    return index
