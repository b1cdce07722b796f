"""Which share of the order this process takes."""

from typing import NamedTuple

from .._arguments import integer
from .._arrays.adapter import Adapter
from .._source.libraries import own_shard

Shard = tuple[int, int]


class Ranks(NamedTuple):
    """This process among the others."""

    rank: int
    world: int
    presharded: bool
    """Whether the sampler or stream already gives only this rank's share."""


def find_ranks(given: Shard | None, adapter: Adapter, walked: object) -> Ranks:
    """From the argument `shard`; else from `walked`, a sampler or stream; else the framework's."""
    own = adapter.sampler_shard(walked)
    if own is None and given != (0, 1):  # That asks for no division, whatever `walked` does.
        own = own_shard(walked)
    if own and given not in (None, own):
        raise ValueError(
            f"shard is {given}, but the {type(walked).__name__} already takes the share {own}; "
            "leave `shard` out"
        )
    reporter = type(walked).__name__ if own else adapter.name
    shard = checked_shard(given or own or adapter.shard(), f"the shard that {reporter} reports")
    return Ranks(*shard, presharded=bool(own))


def checked_shard(shard: object, what: str) -> Shard:
    """`shard` as a rank and a number of ranks."""
    if not isinstance(shard, (tuple, list)) or len(shard) != 2:
        raise TypeError(f"{what} must be (rank, world), not {shard!r}")
    rank, world = (integer(f"each part of {what}", part) for part in shard)
    if not 0 <= rank < world:
        raise ValueError(f"{what} must be (rank, world) with 0 <= rank < world, not {shard!r}")
    return rank, world
