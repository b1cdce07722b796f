"""Where a run stands, and how that is saved."""

from collections.abc import Mapping
from typing import Any, NamedTuple

STATE_VERSION = 1

_MEANINGS = {
    "seed": "seed",
    "length": "source length",
    "shuffle": "shuffle",
    "sampler_ranks": "sampler ranks (None without a sampler)",
}


class Cursor(NamedTuple):
    """An epoch, and how many samples of its global order have been delivered."""

    epoch: int = 0
    position: int = 0


class OrderIdentity(NamedTuple):
    """What must be the same for a cursor to stand for the same samples."""

    seed: int
    length: int | None
    shuffle: bool | int
    sampler_ranks: int | None


def save_state(cursor: Cursor, order: OrderIdentity) -> dict[str, Any]:
    """A JSON-safe dict."""
    return {"version": STATE_VERSION, **cursor._asdict(), **order._asdict()}


def load_state(state: Mapping[str, Any], order: OrderIdentity) -> Cursor:
    """The cursor in `state`, if that was saved with `order`."""
    remedy = "pass what Loader.state_dict() returned"
    if not isinstance(state, Mapping):
        raise TypeError(f"a state is a dict, not a {type(state).__name__}; {remedy}")
    if state.get("version", STATE_VERSION) != STATE_VERSION:
        raise ValueError(
            f"the state has version {state['version']!r}, but this release reads version "
            f"{STATE_VERSION}; upgrade dali-adapters"
        )
    if missing := [key for key in save_state(Cursor(), order) if key not in state]:
        raise ValueError(f"the state lacks {', '.join(missing)}; {remedy}")
    for key, ours in order._asdict().items():
        saved = state[key]
        if saved != ours or (saved is True) != (ours is True):
            raise ValueError(
                f"the state was saved with {_MEANINGS[key]} {saved!r}, but this loader has "
                f"{ours!r}. Resume with the same value, or call set_epoch to start an epoch afresh"
            )
    cursor = Cursor(state["epoch"], state["position"])
    if not all(type(number) is int and number >= 0 for number in cursor):
        raise ValueError(f"the state's epoch and position are {tuple(cursor)}; {remedy}")
    if order.length and not order.sampler_ranks and cursor.position >= order.length:
        raise ValueError(
            f"the state's position is {cursor.position}, but the source has {order.length} "
            f"samples; {remedy}"
        )
    return cursor
