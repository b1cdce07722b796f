"""One pass for each epoch over something that the user gave."""

import inspect
import itertools
from collections.abc import Iterable, Iterator
from typing import Any


class EmptyPassError(ValueError):
    """A pass gave nothing."""


class Passes:
    """An iterable, or a function that returns one and may take the epoch.

    No pass is empty, or is the rest of an earlier one.
    """

    def __init__(self, given: Any, role: str) -> None:
        self._given = given
        self._role = role
        self._used: Iterator[Any] | None = None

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

    def open(self, iterable: Iterable[Any]) -> Iterator[Any]:
        """Start a pass over what `iterable` returned."""
        if iterable is self._used:
            raise RuntimeError(
                f"the {self._role} is a one-shot iterator, and an earlier epoch has used it; pass "
                "a function that returns a new one for each epoch"
            )
        if isinstance(iterable, Iterator) and (
            iterable is self._given or inspect.isgenerator(iterable)
        ):
            self._used = iterable
        return self._not_empty(iter(iterable))

    def fork(self) -> "Passes":
        """A twin, whose passes take nothing away from ours."""
        if isinstance(self._given, Iterator) and self._given is not self._used:
            self._given, twin = itertools.tee(self._given)
            return Passes(twin, self._role)
        return self

    def _not_empty(self, items: Iterator[Any]) -> Iterator[Any]:
        head = list(itertools.islice(items, 1))
        if not head:
            raise EmptyPassError(
                f"the {self._role} is empty, or was used up by an earlier epoch; it must give at "
                "least one sample in every epoch"
            )
        yield head.pop()
        yield from items


def is_iterable(value: Any) -> bool:
    """Whether `iter` works on `value`, without calling it."""
    return isinstance(value, Iterable) or hasattr(type(value), "__getitem__")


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
