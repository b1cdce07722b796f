"""Make a loader's stages from its settings."""

from typing import TYPE_CHECKING

from .._arrays.adapter import Adapter
from .._collate.buffers import Buffers
from .._collate.collator import Collator, CustomCollator
from .._graph.availability import require_dali
from .._order.plan import Plan
from .._order.sampler import Sampler
from .._order.schedule import Schedule
from .._read.cpus import usable_cpus
from .._source.columns import Columns, Gatherer
from .._source.kinds import open_source
from .._source.stream import Stream
from .._stats import Timers
from .assembler import Collate
from .engine import Setup
from .settings import Settings, checked_shard

if TYPE_CHECKING:
    from .._graph.stage import Graph


class Stages:
    """What lasts as long as a loader: its source, the structure that it has learned, its trace."""

    def __init__(self, settings: Settings) -> None:
        self.source = open_source(settings.source)
        if isinstance(self.source, Stream) and settings.shuffle is True:
            raise ValueError(
                "shuffle=True needs a source with len() and indexing; for a stream, pass the size "
                "of a buffer, such as shuffle=10_000"
            )
        if isinstance(self.source, Stream) and settings.sampler is not None:
            raise ValueError(
                "`sampler` needs a source with len() and indexing, but this is a stream"
            )
        self.timers = Timers()
        self._sampler = None if settings.sampler is None else Sampler(settings.sampler)
        self._buffers = Buffers()
        self._collate = _collator(settings, self._buffers)
        self._graph = _graph(settings)

    def plan(self, settings: Settings, adapter: Adapter) -> Plan:
        """The order for the rank that this process has now."""
        sampled = adapter.sampler_shard(settings.sampler)
        if sampled and settings.shard not in (None, sampled):
            raise ValueError(
                f"shard is {settings.shard}, but the sampler already takes the share {sampled}; "
                "leave `shard` out"
            )
        shard = settings.shard or sampled or adapter.shard()
        rank, world = checked_shard(shard, f"the shard that {adapter.name} reports")
        schedule = Schedule(settings.batch_size, rank, world, settings.last_batch)
        order = self._sampler, settings.shuffle, settings.seed
        return Plan(self.source, *order, schedule, presharded=bool(sampled))

    def setup(self, settings: Settings, plan: Plan, gpu: int | None) -> Setup:
        """What an engine needs to run `plan`."""
        cpus = usable_cpus()
        workers = cpus if settings.workers is None else settings.workers
        return Setup(
            plan=plan,
            read=settings.read,
            collate=self._collate,
            graph=self._graph,
            pad=settings.pad,
            gpu=gpu,
            cpus=cpus,
            workers=0 if settings.debug else workers,
            processes=settings.processes and not settings.debug,
            prefetch=0 if settings.debug else settings.prefetch,
            max_errors=settings.max_errors,
            buffers=self._buffers,
            timers=self.timers,
        )


def _collator(settings: Settings, buffers: Buffers) -> Collate:
    if settings.collate:
        return CustomCollator(settings.collate, by_rows=bool(settings.graph or settings.pad))
    if isinstance(settings.source, Columns) and settings.read is None:
        return Gatherer(settings.source, buffers)
    return Collator(buffers)


def _graph(settings: Settings) -> "Graph | None":
    if settings.graph is None:
        return None
    require_dali("`graph`")
    from .._graph.stage import Graph

    padded = set(settings.pad or ())
    return Graph(settings.graph, settings.batch_size, settings.seed, padded, settings.debug)
