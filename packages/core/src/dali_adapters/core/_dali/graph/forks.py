"""DALI's threads do not survive a fork, so a child must neither use nor join them."""

import os
import weakref

from .. import internals

_owners: weakref.WeakSet[object] = weakref.WeakSet()
_forked_from_dali = False


def register(owner: object) -> None:
    """Note an object that owns threads of DALI's."""
    _owners.add(owner)


def refuse_in_child() -> None:
    """Raise if this process was forked from one that had such an object."""
    if _forked_from_dali:
        raise RuntimeError(
            "this process was forked while a loader's graph was running, and DALI does not survive "
            'that; start processes with the "spawn" method, or close loaders before forking'
        )


def _after_fork() -> None:
    global _forked_from_dali
    for owner in _owners:
        _forked_from_dali = True
        internals.pipelines.abandon(owner)


os.register_at_fork(after_in_child=_after_fork)
