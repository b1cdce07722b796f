"""The one place that chooses an order."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Protocol

from .._arguments import integer
from .._arrays.adapter import Adapter
from .._source.indexed import Indexed
from .._source.libraries import is_container, is_known_whole
from .._source.passes import is_iterable
from .._source.stream import Stream
from .batches import USUAL_ROWS, Batched
from .blocks import Blocked, Blocks
from .buckets import Buckets
from .contract import Order
from .indexed import Sequential, Whole, Window
from .ranks import Shard, find_ranks
from .sampler import Sampled, Sampler
from .schedule import LastBatch, Schedule
from .stream import Streamed

Shuffle = bool | int | Blocks
SamplerLike = Iterable[int] | Callable[[int], Iterable[int]]
BatchesLike = Iterable[Sequence[int]] | Callable[[int], Iterable[Sequence[int]]]


class OrderSettings(Protocol):
    """The arguments of a loader that decide its order."""

    @property
    def batch_size(self) -> int | None: ...
    @property
    def batches(self) -> BatchesLike | None: ...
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
        _check_batches(source, settings)
        _warn_of_thrashing(source, settings)
        self._source = source
        sampler, batches = settings.sampler, settings.batches
        self._sampler = None if sampler is None else Sampler(sampler, "sampler")
        self._batches = None if batches is None else Sampler(batches, "`batches` argument")

    def current(self, settings: OrderSettings, adapter: Adapter) -> Order:
        """The order that `settings` ask for."""
        source, shuffle = self._source, settings.shuffle
        common = self._schedule(settings, adapter), settings.seed
        if isinstance(source, Stream):
            assert not isinstance(shuffle, Blocks)
            return Streamed(*common, source, int(shuffle))
        if self._batches:
            return Batched(*common, source, self._batches)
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
        if self._batches:  # Their sizes are not these.
            schedule = replace(schedule, last_batch="partial")
        return Sequential(schedule, settings.seed, source)

    def may_be_sharded(self, settings: OrderSettings, order: Order) -> str | None:
        """The class of the stream or sampler that `order` divides, if it might do so itself."""
        if settings.shard is not None or order.schedule.takers == 1:
            return None
        if isinstance(self._source, Stream):
            return f"stream (a {type(self._source.given).__name__})"
        sampler = _given_order(settings)
        unknown = is_iterable(sampler) and not is_known_whole(sampler)
        return f"sampler (a {type(sampler).__name__})" if unknown else None

    def must_repeat(self, settings: OrderSettings) -> str | None:
        """What a resume within an epoch relies on, where the loader cannot vouch for it."""
        lost = "in the order that it had when the state was saved, or samples are lost and repeated"
        if isinstance(self._source, Stream):
            return (
                f"the stream is replayed up to the saved position, so it must repeat its items "
                f"{lost}. Seed any shuffle in it by the epoch, or use a source with indices, such "
                "as tar_shards"
            )
        given = _given_order(settings)
        if not is_iterable(given) or is_container(given) or hasattr(given, "set_epoch"):
            return None
        return (
            f"the {type(given).__name__} is replayed up to the saved position, so it must repeat "
            f"its indices {lost}. If it is random, pass a function that seeds one by the epoch"
        )

    def _schedule(self, settings: OrderSettings, adapter: Adapter) -> Schedule:
        walked = self._source.given if isinstance(self._source, Stream) else _given_order(settings)
        rank, world, presharded = find_ranks(settings.shard, adapter, walked)
        rows = settings.batch_size or USUAL_ROWS
        return Schedule(rows, rank, world, settings.last_batch, presharded)


def _given_order(settings: OrderSettings) -> SamplerLike | BatchesLike | None:
    return settings.sampler if settings.batches is None else settings.batches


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


def _check_batches(source: Indexed | Stream, settings: OrderSettings) -> None:
    if (batches := settings.batches) is None:
        if settings.batch_size is None:
            raise TypeError("a loader needs `batch_size`, or else `batches`")
        return
    if not (is_iterable(batches) or callable(batches)):
        raise TypeError(
            "batches must be lists of indices, or a function from the epoch to them, "
            f"not {batches!r}"
        )
    others = {
        "batch_size": settings.batch_size is not None,
        "shuffle": bool(settings.shuffle),
        "sampler": settings.sampler is not None,
    }
    if given := [name for name, is_given in others.items() if is_given]:
        raise ValueError(f"`batches` sets the order and the sizes; leave `{given[0]}` out")
    if isinstance(source, Stream):
        raise ValueError("`batches` needs a source with len() and indexing, but this is a stream")
    if isinstance(batches, Buckets) and batches.sample_count != source.length():
        raise ValueError(
            f"buckets() was given {batches.sample_count} lengths, but the source has "
            f"{source.length()} samples; give one for each, in the source's order"
        )
    if isinstance(batches, Buckets) and source.varies:
        warnings.warn(
            "a mix has other samples at an index in each epoch, so the lengths that buckets() was "
            "given will not be theirs, and batches can exceed max_tokens; join the sources with "
            "concat, and weigh them by repeating one or taking a subset",
            stacklevel=2,
        )


def _warn_of_thrashing(source: Indexed | Stream, settings: OrderSettings) -> None:
    if isinstance(source, Stream) or (room := source.room) is None:
        return
    if isinstance(shuffle := settings.shuffle, Blocks):
        suits = 4 * shuffle.size >= room.samples and shuffle.lanes <= room.pieces
    else:
        scattered = shuffle is True or _given_order(settings) is not None
        suits = not scattered and shuffle <= room.samples * room.pieces
    if not suits:
        advice = Blocks(room.samples, max(room.pieces // 2, 1))  # A block may lie across two.
        warnings.warn(
            f"the cache has room for only {room.pieces:,} of the source's compressed shards or "
            "row groups, so this order will unpack each of them many times in an epoch. Raise "
            f"cache_limit, or pass shuffle={advice}",
            stacklevel=2,
        )
