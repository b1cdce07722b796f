"""The randomness of the user's functions: their own generator, and the global ones."""

import inspect
import random
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from .._arrays.registry import imported_adapters
from .._keys import derive_key


class UserFunction:
    """`read` or `after`. If it has a required parameter named ``rng``, that gets a generator."""

    def __init__(self, function: Callable[..., Any], role: str, seed: int) -> None:
        self._function = function
        self._role = role
        self._seed = seed
        self._with_rng = rng_caller(function)

    def __call__(self, value: Any, epoch: int, position: int) -> Any:
        if self._with_rng is None:
            return self._function(value)
        rng = np.random.default_rng(derive_key(self._seed, epoch, self._role, "rng", position))
        return self._with_rng(value, rng)


class GlobalGenerators:
    """Tells which global generators have been drawn from since it was made."""

    def __init__(self) -> None:
        self._states = self._look()

    def drawn(self) -> list[str]:
        """Their names."""
        now = self._look()
        return [name for name, state in self._states.items() if now[name] != state]

    @staticmethod
    def _look() -> dict[str, object]:
        adapters = imported_adapters()
        return {"Python": random.getstate(), **{a.name: a.random_state() for a in adapters}}


def rng_caller(function: Callable[..., Any]) -> Callable[[Any, np.random.Generator], Any] | None:
    """`function` as one of a value and a generator; None if it has no required ``rng``."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):  # Many built-in functions have no signature.
        return None
    rng = next((p for p in parameters[1:] if p.name == "rng" and p.default is p.empty), None)
    if rng is None:
        return None
    return function if rng.kind is rng.POSITIONAL_ONLY else partial(_by_name, function)


def _by_name(function: Callable[..., Any], value: Any, rng: np.random.Generator) -> Any:
    return function(value, rng=rng)
