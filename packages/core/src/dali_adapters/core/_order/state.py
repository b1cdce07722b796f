"""Where a run stands, and how that is saved."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

_VERSIONS = (1, 2)

_MEANINGS = {
    "length": "source length",
    "sampler_ranks": "sampler ranks (None unless a sampler, or a stream that shards itself)",
}


class Cursor(NamedTuple):
    """An epoch, and how many of its samples (or with `batches`, of those) have been delivered."""

    epoch: int = 0
    position: int = 0


class Identity(NamedTuple):
    """What must be the same for a cursor to stand for the same samples."""

    seed: int
    length: int | None
    shuffle: bool | int = False
    sampler_ranks: int | None = None
    more: Mapping[str, Any] = MappingProxyType({})
    """Further facts, each of which JSON gives back equal. They make a state of version 2."""


def save_state(cursor: Cursor, identity: Identity) -> dict[str, Any]:
    """A JSON-safe dict, in the earliest version that can express it."""
    facts = identity._asdict()
    more = facts.pop("more")
    state = {"version": 2 if more else 1, **cursor._asdict(), **facts}
    return {**state, "order": dict(more)} if more else state


def load_state(state: Mapping[str, Any], identity: Identity) -> Cursor:
    """The cursor in `state`, if that was saved with `identity`."""
    remedy = "pass what Loader.state_dict() returned"
    if not isinstance(state, Mapping):
        raise TypeError(f"a state is a dict, not a {type(state).__name__}; {remedy}")
    if state.get("version", 1) not in _VERSIONS:
        raise ValueError(
            f"the state has version {state['version']!r}, but this release reads up to version "
            f"{_VERSIONS[-1]}; upgrade dali-adapters"
        )
    required = [*save_state(Cursor(), Identity(0, 0)), *["order"] * (state.get("version") == 2)]
    if missing := [key for key in required if key not in state]:
        raise ValueError(f"the state lacks {', '.join(missing)}; {remedy}")
    _check_facts(state["order"] if state["version"] == 2 else {}, identity.more)
    common = {name: getattr(identity, name) for name in identity._fields if name != "more"}
    _check_facts({name: state[name] for name in common}, common)
    cursor = Cursor(state["epoch"], state["position"])
    if not all(type(number) is int and number >= 0 for number in cursor):
        raise ValueError(f"the state's epoch and position are {tuple(cursor)}; {remedy}")
    if identity.length and not identity.sampler_ranks and cursor.position >= identity.length:
        raise ValueError(
            f"the state's position is {cursor.position}, but the source has {identity.length} "
            f"samples; {remedy}"
        )
    return cursor


def _check_facts(theirs: Mapping[str, Any], ours: Mapping[str, Any]) -> None:
    for name in {**ours, **theirs}:
        saved, present = theirs.get(name), ours.get(name)
        if saved != present or (saved is True) != (present is True):
            raise ValueError(
                f"the state was saved with {_MEANINGS.get(name, name)} {saved!r}, but this loader "
                f"has {present!r}. Resume with the same value, or call set_epoch to start an epoch "
                "afresh"
            )
