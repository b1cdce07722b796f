"""The one place that chooses an order."""

import warnings
from collections.abc import Callable, Iterable
from typing import Protocol

from .._arguments import integer
from .._arrays.adapter import Adapter
from .._source.indexed import Indexed
from .._source.libraries import is_known_whole
from .._source.passes import is_iterable
from .._source.stream import Stream
from .blocks import Blocked, Blocks
from .contract import Order
from .indexed import Sequential, Whole, Window
from .ranks import Shard, find_ranks
from .sampler import Sampled, Sampler
from .schedule import LastBatch, Schedule
from .stream import Streamed

Shuffle = bool | int | Blocks
SamplerLike = Iterable[int] | Callable[[int], Iterable[int]]


class OrderSettings(Protocol):
    """The arguments of a loader that decide its order."""

    @property
    def batch_size(self) -> int: ...
    @property
    def shuffle(self) -> Shuffle: ...
    @property
    def seed(self) -> int: ...
    @property
    def sampler(self) -> SamplerLike | None: ...
    @property
    def last_batch(self) -> LastBatch: ...
    @property
    def shard(self) -> Shard | None: ...
    @property
    def processes(self) -> bool: ...


def checked_shuffle(shuffle: object) -> Shuffle:
    """The argument `shuffle` in its normal form."""
    if isinstance(shuffle, (bool, Blocks)):
        return shuffle
    return integer("shuffle, if not True or False, is a buffer size and", shuffle, 0) or False


class Orders:
    """Makes a loader's order for the rank that its process has at the time."""

    def __init__(self, source: Indexed | Stream, settings: OrderSettings) -> None:
        _check(source, settings)
        _warn_of_thrashing(source, settings)
        self._source = source
        self._sampler = None if settings.sampler is None else Sampler(settings.sampler)

    def current(self, settings: OrderSettings, adapter: Adapter) -> Order:
        """The order that `settings` ask for."""
        source, shuffle = self._source, settings.shuffle
        common = self._schedule(settings, adapter), settings.seed
        if isinstance(source, Stream):
            assert not isinstance(shuffle, Blocks)
            return Streamed(*common, source, int(shuffle))
        if self._sampler:
            return Sampled(*common, source, self._sampler)
        if shuffle is True:
            return Whole(*common, source)
        # What is fetched ahead is looked up in this process, which users' sources must not be.
        ahead = source.fetches_ahead and (source.is_fixed or not settings.processes)
        if isinstance(shuffle, Blocks):
            return Blocked(*common, source, shuffle, ahead=ahead)
        if shuffle:
            return Window(*common, source, shuffle)
        return Sequential(*common, source, ahead=ahead)

    def for_peeking(self, settings: OrderSettings, adapter: Adapter) -> Order:
        """The source's first samples, which leaves a stream and a sampler untouched."""
        source, schedule = self._source, self._schedule(settings, adapter)
        if isinstance(source, Stream):
            return Streamed(schedule, settings.seed, source.fork())
        return Sequential(schedule, settings.seed, source)

    def may_be_sharded(self, settings: OrderSettings, order: Order) -> str | None:
        """The class of the stream or sampler that `order` divides, if it might do so itself."""
        if settings.shard is not None or order.schedule.takers == 1:
            return None
        if isinstance(self._source, Stream):
            return f"stream (a {type(self._source.given).__name__})"
        sampler = settings.sampler
        unknown = is_iterable(sampler) and not is_known_whole(sampler)
        return f"sampler (a {type(sampler).__name__})" if unknown else None

    def _schedule(self, settings: OrderSettings, adapter: Adapter) -> Schedule:
        walked = self._source.given if isinstance(self._source, Stream) else settings.sampler
        rank, world, presharded = find_ranks(settings.shard, adapter, walked)
        return Schedule(settings.batch_size, rank, world, settings.last_batch, presharded)


def _check(source: Indexed | Stream, settings: OrderSettings) -> None:
    sampler, shuffle = settings.sampler, settings.shuffle
    if sampler is not None and not (is_iterable(sampler) or callable(sampler)):
        raise TypeError(
            "sampler must be an iterable of indices, or a function from the epoch to one, "
            f"not {sampler!r}"
        )
    if sampler is not None and shuffle:
        raise ValueError("`sampler` and `shuffle` both set the order; pass only one")
    if isinstance(source, Stream) and (shuffle is True or isinstance(shuffle, Blocks)):
        raise ValueError(
            f"shuffle={shuffle} needs a source with len() and indexing; for a stream, pass the "
            "size of a buffer, such as shuffle=10_000"
        )
    if isinstance(source, Stream) and sampler is not None:
        raise ValueError("`sampler` needs a source with len() and indexing, but this is a stream")


def _warn_of_thrashing(source: Indexed | Stream, settings: OrderSettings) -> None:
    if isinstance(source, Stream) or (room := source.room) is None:
        return
    if isinstance(shuffle := settings.shuffle, Blocks):
        suits = 4 * shuffle.size >= room.samples and shuffle.lanes <= room.pieces
    else:
        scattered = shuffle is True or settings.sampler is not None
        suits = not scattered and shuffle <= room.samples * room.pieces
    if not suits:
        advice = Blocks(room.samples, max(room.pieces // 2, 1))  # A block may lie across two.
        warnings.warn(
            f"the cache has room for only {room.pieces:,} of the source's compressed shards or "
            "row groups, so this order will unpack each of them many times in an epoch. Raise "
            f"cache_limit, or pass shuffle={advice}",
            stacklevel=2,
        )
