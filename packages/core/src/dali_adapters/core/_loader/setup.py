"""Make what an epoch runs on from a loader's settings."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from .._arrays.adapter import Adapter
from .._arrays.buffers import Buffers
from .._collate.collator import Collate, Collator, CustomCollator
from .._collate.gather import Gatherer
from .._collate.padding import Pad, pads
from .._dali.availability import require_dali
from .._order.batches import USUAL_ROWS
from .._order.choose import Orders
from .._order.contract import Order
from .._read.cpus import usable_cpus
from .._source.indexed import Indexed
from .._source.kinds import open_source
from .._source.stream import Stream
from .._stats import Timers
from .notices import DrawWatch
from .settings import Settings

if TYPE_CHECKING:
    from .._dali.graph.stage import Graph


@dataclass(frozen=True)
class Setup:
    """All that an engine is made from. It does not refer to the loader, which can so be freed."""

    source: Indexed | Stream
    order: Order
    read: Callable[..., Any] | None
    collate: Collate
    graph: "Graph | None"
    pad: Mapping[str, Pad]
    ragged: Collection[str]
    adapter: Adapter = field(compare=False)
    gpu: int | None
    readers: int
    decoders: int
    processes: bool
    serial: bool
    """Whether one thread must do all the indexing."""

    prefetch: int
    overlap: bool
    max_errors: int
    buffers: Buffers
    timers: Timers
    draws: DrawWatch


class Components:
    """What lasts as long as a loader: its source, the structure that it has learned, its trace."""

    def __init__(self, settings: Settings) -> None:
        self.source = open_source(settings.source)
        self.orders = Orders(self.source, settings)
        self.timers = Timers()
        self.draws = DrawWatch()
        self._buffers = Buffers()
        self._collate = _collator(settings, self.source, self._buffers)
        self._graph = _graph(settings)

    def setup(self, settings: Settings, order: Order, adapter: Adapter, gpu: int | None) -> Setup:
        """What an engine needs to run `order`."""
        cpus = usable_cpus()
        indexed = self.source if isinstance(self.source, Indexed) else None
        wanted = max(cpus, indexed.readers if indexed and not settings.processes else 0)
        workers = 0 if settings.debug else wanted if settings.workers is None else settings.workers
        processes = bool(settings.processes and workers)
        return Setup(
            source=self.source,
            order=order,
            read=settings.read,
            collate=self._collate,
            graph=self._graph,
            pad=pads(settings.pad),
            ragged=settings.ragged or (),
            adapter=adapter,
            gpu=gpu,
            readers=workers,
            decoders=min(workers, cpus),
            processes=processes,
            serial=bool(workers and not processes and indexed and not indexed.thread_safe),
            prefetch=settings.prefetch if workers else 0,
            overlap=bool(indexed and order.is_pure and _overlaps(settings, indexed)),
            max_errors=settings.max_errors,
            buffers=self._buffers,
            timers=self.timers,
            draws=self.draws,
        )


def _overlaps(settings: Settings, source: Indexed) -> bool:
    if settings.processes or source.follows_epochs:
        return False
    if settings.overlap_epochs is not None:
        return settings.overlap_epochs
    return source.is_fixed and settings.read is None and settings.collate is None


def _collator(settings: Settings, source: Indexed | Stream, buffers: Buffers) -> Collate:
    if settings.collate is not None:
        by_rows = bool(settings.graph or settings.pad or settings.ragged)
        return CustomCollator(settings.collate, by_rows=by_rows)
    if settings.read is None and isinstance(source, Indexed) and source.thread_safe:
        example = source.select(np.zeros(0, np.int64), epoch=0)
        if example is not None:
            return Gatherer(example, buffers)
    return Collator(buffers)


def _graph(settings: Settings) -> "Graph | None":
    if settings.graph is None:
        return None
    require_dali("`graph`")
    from .._dali.graph.stage import Graph

    rows, on_host = (
        settings.batch_size or USUAL_ROWS,
        {*(settings.pad or ()), *(settings.ragged or ())},
    )
    return Graph(settings.graph, rows, settings.seed, on_host, settings.debug)
