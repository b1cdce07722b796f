"""DALI's operators, run at once on a batch.

Each stateless operator of `nvidia.dali.fn` is here under the same name, such as ``eager.resize``
and ``eager.decoders.image``, and ``eager.math`` has those of `nvidia.dali.math`. An input is a
TensorList, a list of samples, or any framework's array whose first axis is the batch. The result is
a TensorList. ``eager.readers.file(..., batch_size=n)`` and the other readers are iterators with a
length. Random operators are on `rng_state`.
"""

from contextlib import AbstractContextManager as _AbstractContextManager
from contextlib import ExitStack as _ExitStack
from functools import cache as _cache
from typing import Any as _Any

from ._dali.availability import require_dali as _require_dali

__all__ = ["arithmetic", "rng_state"]


def rng_state(seed: int | None = None) -> _Any:
    """The operators, random ones included, on one generator that starts from `seed`.

    For example ``rng.noise.gaussian(batch)`` or ``rng.random.uniform(batch_size=8)``. The same
    seed and the same calls give the same results. Its readers are seeded from it too.
    """
    _require_dali("eager")
    from ._dali.eager.operators import random_operators

    return random_operators(seed)


def arithmetic(enabled: bool = True) -> _AbstractContextManager[_Any]:
    """Switch Python's operators on TensorLists on or off, for the whole process.

    The call switches at once. Used in a ``with``, it puts the earlier setting back at the end.
    """
    _require_dali("eager")
    from ._dali.eager.arithmetic import switch

    scope = _ExitStack()
    scope.callback(switch, switch(bool(enabled)))
    return scope


@_cache
def _operators() -> _Any:
    _require_dali("eager")
    from ._dali.eager.operators import Operators

    return Operators()


def __getattr__(name: str) -> _Any:
    # Tools probe modules for private and special names, which must not load DALI.
    if name.startswith("_"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(_operators(), name)


def __dir__() -> list[str]:
    try:
        return [*__all__, *dir(_operators())]
    except ImportError:
        return __all__
