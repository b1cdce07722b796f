"""The loader's methods."""

import itertools
import logging
import time
import warnings
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from .._arrays.adapter import Adapter
from .._arrays.registry import get_adapter
from .._errors import Skipped
from .._order.plan import Plan
from .._order.state import Cursor, load_state, save_state
from .._stats import Stats, Timers
from .delivery import Delivery
from .device import choose_gpu
from .epochs import Epochs
from .progress import Progress
from .settings import Settings, checked_epoch
from .stages import Stages
from .tally import Tally

logger = logging.getLogger("dali_adapters")

_Loader = TypeVar("_Loader", bound="BaseLoader")


@dataclass(eq=False)
class _Runtime:
    """The part of a loader that changes."""

    stages: Stages
    epochs: Epochs = field(default_factory=Epochs)
    progress: Progress = field(default_factory=Progress)
    skipped: list[Skipped] = field(default_factory=list)
    said: set[str] = field(default_factory=set)

    def first_time(self, topic: str) -> bool:
        new = topic not in self.said
        self.said.add(topic)
        return new


@dataclass(frozen=True, eq=False, repr=False)
class BaseLoader(Settings):
    """A loader for any framework. A subclass says which by implementing `adapter`.

    To add arguments, make the subclass a ``dataclass(frozen=True, eq=False, repr=False)`` with
    keyword-only fields. Settings cannot be assigned to; `dataclasses.replace` makes a new loader.
    """

    _runtime: _Runtime = field(init=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set("_runtime", _Runtime(Stages(self)))

    def adapter(self) -> Adapter:
        """The adapter that batches are handed to. Asked whenever an epoch starts."""
        raise NotImplementedError

    def __iter__(self) -> Iterator[Any]:
        """One whole epoch; or after `load_state_dict`, the rest of one.

        The epoch begins, and the rank is looked up, when its first batch is asked for.
        """
        return self._epoch()

    def __len__(self) -> int:
        """The number of batches in an epoch, on every rank."""
        return self._plan().step_count(Cursor(self._runtime.progress.delivered.epoch))

    def remaining(self) -> int:
        """The number of batches in the next iterator: `len`, or fewer after `load_state_dict`."""
        return self._plan().step_count(self._runtime.progress.upcoming.start)

    def __bool__(self) -> bool:
        return True  # Otherwise `if loader:` would ask for a length that may be unknown.

    def set_epoch(self, epoch: int) -> None:
        """Make `epoch` the next one. If a loaded state stands within it, that still holds."""
        self._runtime.progress.choose_epoch(checked_epoch(epoch))

    def state_dict(self) -> dict[str, Any]:
        """What has been delivered, as a small JSON-safe dict that is the same on every rank."""
        return save_state(self._runtime.progress.delivered, self._plan().identity())

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Let the next iterator continue from `state`, at any batch size and number of ranks."""
        self._runtime.progress.choose(load_state(state, self._plan().identity()))

    @property
    def skipped(self) -> list[Skipped]:
        """The bad samples that this rank has skipped in the current or the last epoch."""
        return list(self._runtime.skipped)

    def stats(self) -> Stats:
        """Throughput, time in each stage, and the bottleneck. Print it for a table."""
        return self._runtime.stages.timers.snapshot()

    def peek(self, count: int = 1) -> list[Any]:
        """Up to `count` batches of the source's first samples, using up no sample and no epoch.

        They are as the loader would yield them, for learning shapes and types.
        """
        stages, adapter = self._runtime.stages, self.adapter()
        plan = stages.plan(self, adapter).for_peeking()
        gpu = choose_gpu(self.device, adapter, with_dali=bool(self.graph))
        setup = replace(stages.setup(self, plan, gpu), prefetch=0, processes=False, timers=Timers())
        deliver = Delivery(adapter, gpu, self.with_info, self.after, setup.timers)
        tally = Tally(self.max_errors, from_start=True, quiet=True)
        with (
            closing(Epochs()) as epochs,
            closing(epochs.run(setup, Cursor(), overlap=False)) as steps,
        ):
            return [deliver(ready) for ready in itertools.islice(filter(tally.admit, steps), count)]

    def close(self) -> None:
        """End the loader's threads and processes. A later epoch starts new ones."""
        self._runtime.epochs.close()

    def __enter__(self: _Loader) -> _Loader:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        source = type(self.source).__name__
        return f"<{type(self).__name__} of a {source} in batches of {self.batch_size}>"

    def __getstate__(self) -> tuple[dict[str, Any], Cursor]:
        settings = {name: value for name, value in vars(self).items() if name != "_runtime"}
        return settings, self._runtime.progress.upcoming.start

    def __setstate__(self, state: tuple[dict[str, Any], Cursor]) -> None:
        vars(self).update(state[0])
        self._set("_runtime", _Runtime(Stages(self), progress=Progress(state[1])))

    def _plan(self) -> Plan:
        return self._runtime.stages.plan(self, self.adapter())

    def _epoch(self) -> Iterator[Any]:
        resumed = time.perf_counter()
        runtime, adapter = self._runtime, self.adapter()
        progress, timers = runtime.progress, runtime.stages.timers
        turn = progress.upcoming
        plan = runtime.stages.plan(self, adapter)
        setup = runtime.stages.setup(self, plan, self._choose_gpu(adapter))
        deliver = Delivery(adapter, setup.gpu, self.with_info, self.after, timers)
        tally = Tally(self.max_errors, from_start=turn.start.position == 0)
        runtime.skipped = tally.skipped
        overlap = plan.overlaps(self.overlap_epochs) and not self.processes
        with closing(runtime.epochs.run(setup, turn.start, overlap=overlap)) as steps:
            for ready in filter(tally.admit, steps):
                if not ready.step.share.count:
                    self._warn_of_filler()
                value = deliver(ready)
                progress.advance(turn, ready.step.next_cursor)
                delivered = time.perf_counter()
                timers.count(ready.step.share.count - len(ready.skipped), delivered - resumed)
                yield value
                resumed = time.perf_counter()
                timers.seconds += resumed - delivered
        if turn.used or turn.start.position:
            progress.advance(turn, Cursor(turn.start.epoch + 1))
        elif runtime.first_time("no step"):
            warnings.warn(
                'last_batch="drop" leaves no batch, as the source is smaller than one step; '
                'lower batch_size, or use last_batch="partial"',
                stacklevel=2,
            )

    def _choose_gpu(self, adapter: Adapter) -> int | None:
        gpu = choose_gpu(self.device, adapter, with_dali=bool(self.graph))
        if gpu is None and self.device == "auto" and self._runtime.first_time("cpu"):
            logger.info("no usable GPU was found, so this loader runs on the CPU")
        return gpu

    def _warn_of_filler(self) -> None:
        if self.last_batch == "partial" and self._runtime.first_time("filler"):
            warnings.warn(
                "there are too few samples to give every rank one in each step, so this rank gets "
                "a filler row; pass with_info=True and leave out the rows where info.mask is false",
                stacklevel=3,
            )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Loader(BaseLoader):
    """Batches from `source`, in exact and resumable epochs; NumPy's, unless `framework` says.

    Data flows one way: source, order, `read`, `collate`, `graph`, hand-off, `after`.
    """

    framework: str = "numpy"
    """The name of the adapter that batches are handed to."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.adapter()

    def adapter(self) -> Adapter:
        """The adapter of `framework`."""
        return get_adapter(self.framework)
