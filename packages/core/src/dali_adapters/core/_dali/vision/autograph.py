"""Keep DALI's conditionals from rewriting a function of ours. Safe to import without DALI."""

from collections.abc import Callable
from typing import TypeVar

_Function = TypeVar("_Function", bound=Callable[..., object])


def unconverted(function: _Function) -> _Function:
    """`function`, with the mark that DALI's `do_not_convert` leaves. It covers its callees too."""
    vars(function)["autograph_info__"] = None
    return function
