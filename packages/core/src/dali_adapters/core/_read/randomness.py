"""The randomness of the user's functions: their own generator, and the global ones."""

import inspect
import random
from collections.abc import Callable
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
        self._rng = _rng_parameter(function)

    def __call__(self, value: Any, epoch: int, position: int) -> Any:
        if self._rng is None:
            return self._function(value)
        rng = np.random.default_rng(derive_key(self._seed, epoch, self._role, "rng", position))
        if self._rng.kind is self._rng.POSITIONAL_ONLY:
            return self._function(value, rng)
        return self._function(value, rng=rng)


def seed_global_generators(seed: int) -> None:
    """Seed Python's generator, and that of each framework that has been imported."""
    random.seed(seed)
    # With one seed for all, Python's generator and NumPy's would draw the same numbers.
    for adapter in imported_adapters():
        adapter.seed(derive_key(seed, adapter.name))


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


def _rng_parameter(function: Callable[..., Any]) -> inspect.Parameter | None:
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):  # Many built-in functions have no signature.
        return None
    return next((p for p in parameters[1:] if p.name == "rng" and p.default is p.empty), None)
