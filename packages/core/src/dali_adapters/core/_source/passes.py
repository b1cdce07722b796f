"""One pass for each epoch over something that the user gave."""

import inspect
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

from .epochs import EpochSetter
from .libraries import own_shard

_END = object()


class PassError(Exception):
    """A pass cannot be made. Unlike an error of the user's iterable, it concerns no sample."""


class _EmptyError(PassError, ValueError): ...


class _UsedUpError(PassError, RuntimeError): ...


class Passes:
    """An iterable, or a function that returns one and may take the epoch.

    No pass is empty, or is the rest of an earlier one.
    """

    def __init__(self, given: Any, role: str) -> None:
        self._given = given
        self._role = role
        self._used: Iterable[Any] | None = None
        self._peeked: Iterator[Any] | None = None
        self._ran_out = False
        # Some iterators start over in __iter__. That shows only once one has run out.
        self._starts_over = False

    def iterable(self, epoch: int) -> Iterable[Any]:
        """What `epoch` iterates over."""
        if is_iterable(self._given):
            made = self._given
        else:
            made = self._given(epoch) if _takes_epoch(self._given) else self._given()
        if not is_iterable(made):
            raise TypeError(
                f"the {self._role} function returned a {type(made).__name__}; it must return an "
                "iterable over a whole epoch"
            )
        if isinstance(made, (set, frozenset)):
            raise TypeError(
                f"the {self._role} is a set, whose order differs from process to process; "
                "pass sorted(...) of it"
            )
        iterable: Iterable[Any] = made
        return iterable

    def begin(self, epoch: int, *, divided: bool) -> Iterable[Any]:
        """The same, for the epoch that starts now. `divided` says that ranks will share it out."""
        made = self.iterable(epoch)
        is_returned = made is not self._given
        if is_returned and divided and own_shard(made):
            raise ValueError(
                f"the {self._role} function returned a {type(made).__name__} that shards itself, "
                "so samples would be lost by sharding it again; pass that in place of the "
                "function, or add shard=(0, 1)"
            )
        if is_returned and not _takes_epoch(self._given):
            EpochSetter(made).announce(epoch)
        return made

    def open(self, iterable: Iterable[Any]) -> Iterator[Any]:
        """Start a pass over what `iterable` returned."""
        again = iterable is self._used
        if again and not (self._ran_out or self._starts_over):
            raise self._used_up()
        made_anew = iterable is not self._given and not inspect.isgenerator(iterable)
        self._used = iterable if isinstance(iterable, Iterator) and not made_anew else None
        self._ran_out = False
        items, self._peeked = self._peeked or iter(iterable), None
        return self._watched(items, again=again)

    def fork(self) -> "Passes":
        """A twin, whose pass takes nothing away from our next."""
        if not isinstance(self._given, Iterator) or self._given is self._used:
            return self
        self._peeked, twin = itertools.tee(self._peeked or self._given)
        return Passes(twin, self._role)

    def _watched(self, items: Iterator[Any], *, again: bool) -> Iterator[Any]:
        # A `for` loop would call __iter__ again, which restarts some iterators.
        item = next(items, _END)
        if item is _END and again:
            raise self._used_up()
        if item is _END:
            raise _EmptyError(
                f"the {self._role} is empty, or was used up by an earlier epoch; it must give at "
                "least one sample in every epoch"
            )
        self._starts_over |= again
        while item is not _END:
            yield item
            item = next(items, _END)
        self._ran_out = True

    def _used_up(self) -> Exception:
        return _UsedUpError(
            f"the {self._role} is a one-shot iterator, and an earlier epoch has used it; pass a "
            "function that returns a new one for each epoch"
        )


def is_iterable(value: Any) -> bool:
    """Whether `iter` works on `value`, without calling it."""
    return isinstance(value, Iterable) or hasattr(type(value), "__getitem__")


def is_one_shot(value: object) -> bool:
    """Whether `value` is one of Python's own iterators, none of which starts over."""
    return isinstance(value, Iterator) and type(value).__module__ in ("builtins", "itertools")


def known_length(value: Any) -> int | None:
    """The length of `value`, or None if it has none or declines to tell."""
    try:
        return len(value)
    except (TypeError, NotImplementedError):
        return None


def _takes_epoch(function: Any) -> bool:
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:
        return False
    return any(
        parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD)
        and (parameter.default is parameter.empty or parameter.name == "epoch")
        for parameter in parameters
    )
