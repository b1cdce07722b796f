"""The loader's methods."""

import itertools
import logging
import time
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from .._arguments import integer
from .._arrays.adapter import Adapter
from .._arrays.registry import get_adapter
from .._errors import Skipped
from .._order.contract import Order
from .._order.state import Cursor, load_state, save_state
from .._read.randomness import UserFunction
from .._source.passes import is_one_shot
from .._stats import Stats, Timers
from .delivery import Delivery
from .device import choose_gpu
from .display import loader_repr
from .epochs import Epochs
from .error_budget import ErrorBudget
from .notices import Notices
from .progress import Progress
from .settings import Settings
from .setup import Components, Setup

logger = logging.getLogger("dali_adapters")

_Loader = TypeVar("_Loader", bound="BaseLoader")


@dataclass(eq=False)
class _Runtime:
    """The part of a loader that changes."""

    components: Components
    epochs: Epochs = field(default_factory=Epochs)
    progress: Progress = field(default_factory=Progress)
    notices: Notices = field(default_factory=Notices)
    skipped: list[Skipped] = field(default_factory=list)


@dataclass(frozen=True, eq=False, repr=False)
class BaseLoader(Settings):
    """A loader for any framework. A subclass says which by implementing `adapter`.

    To add arguments, make the subclass a ``dataclass(frozen=True, eq=False, repr=False)`` with
    keyword-only fields. Settings cannot be assigned to; `dataclasses.replace` makes a new loader.
    """

    _runtime: _Runtime = field(init=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set("_runtime", _Runtime(Components(self)))

    def adapter(self) -> Adapter:
        """The adapter that batches are handed to. Asked whenever an epoch starts."""
        raise NotImplementedError

    def __iter__(self) -> Iterator[Any]:
        """One whole epoch; or after `load_state_dict`, the rest of one.

        The epoch begins, and the rank is looked up, when its first batch is asked for.
        """
        return self._epoch()

    def __len__(self) -> int:
        """The number of batches in an epoch, on every rank. Inside the loop, in this epoch."""
        progress = self._runtime.progress
        return progress.epoch_steps or self._order().step_count(Cursor(progress.delivered.epoch))

    def remaining(self) -> int:
        """The number of batches in the next iterator: `len`, or fewer after `load_state_dict`."""
        return self._order().step_count(self._runtime.progress.upcoming.cursor)

    def __bool__(self) -> bool:
        return True  # Otherwise `if loader:` would ask for a length that may be unknown.

    def set_epoch(self, epoch: int) -> None:
        """Make `epoch` the next one. If a loaded state stands within it, that still holds."""
        self._runtime.progress.choose_epoch(integer("the epoch", epoch, least=0))

    def state_dict(self) -> dict[str, Any]:
        """What has been delivered, as a small JSON-safe dict that is the same on every rank."""
        return save_state(self._runtime.progress.delivered, self._order().identity())

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Let the next iterator continue from `state`, at any batch size and number of ranks."""
        cursor = load_state(state, self._order().identity())
        self._runtime.progress.choose(cursor)
        if cursor.position and (doubt := self._runtime.components.orders.must_repeat(self)):
            logger.warning(doubt)

    @property
    def skipped(self) -> list[Skipped]:
        """The bad samples that this rank has skipped in the current or the last epoch."""
        return list(self._runtime.skipped)

    def stats(self) -> Stats:
        """Throughput, time in each stage, and the bottleneck. Print it for a table."""
        return self._runtime.components.timers.snapshot()

    def peek(self, count: int = 1) -> list[Any]:
        """Up to `count` batches of the source's first samples, using up no sample and no epoch.

        They are as the loader would yield them, for learning shapes and types.
        """
        components, adapter = self._runtime.components, self.adapter()
        order = components.orders.for_peeking(self, adapter)
        gpu = choose_gpu(self.device, adapter, with_dali=bool(self.graph))
        setup = replace(components.setup(self, order, adapter, gpu), prefetch=0, timers=Timers())
        if setup.processes:  # Read here, a source might open a file, and then no longer pickle.
            setup = replace(setup, readers=1)
        deliver = self._delivery(adapter, setup)
        budget = ErrorBudget(self.max_errors, from_start=True, quiet=True)
        with closing(Epochs()) as epochs, closing(epochs.run(setup, Cursor())) as steps:
            batches = itertools.islice(filter(budget.admit, steps), count)
            return [deliver(ready) for ready in batches]

    def close(self) -> None:
        """End the loader's threads and processes. A later epoch starts new ones."""
        self._runtime.epochs.close()

    def __enter__(self: _Loader) -> _Loader:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return loader_repr(self, self.__len__)

    def __getstate__(self) -> tuple[dict[str, Any], Cursor, Cursor]:
        for walked in (self.source, self.sampler, self.batches):
            if is_one_shot(walked) and self._runtime.components.timers.samples:
                raise TypeError(
                    f"this loader has read ahead in a {type(walked).__name__}, so a copy would "
                    "lose samples; give it a function that returns a new iterator for each epoch"
                )
        settings = {name: value for name, value in vars(self).items() if name != "_runtime"}
        return settings, *self._runtime.progress.for_copy()

    def __setstate__(self, state: tuple[dict[str, Any], Cursor, Cursor]) -> None:
        vars(self).update(state[0])
        self._set("_runtime", _Runtime(Components(self), progress=Progress(*state[1:])))

    def _order(self) -> Order:
        return self._runtime.components.orders.current(self, self.adapter())

    def _epoch(self) -> Iterator[Any]:
        resumed = time.perf_counter()
        runtime, adapter = self._runtime, self.adapter()
        components, progress, notices = runtime.components, runtime.progress, runtime.notices
        start, timers = progress.upcoming, components.timers
        components.source.announce(start.cursor.epoch)
        order = start.steering.apply(components.orders.current(self, adapter))
        if unsure := components.orders.may_be_sharded(self, order):
            notices.warn("sharding", unsure)
        setup = components.setup(self, order, adapter, self._choose_gpu(adapter))
        deliver = self._delivery(adapter, setup)
        budget = ErrorBudget(self.max_errors, from_start=start.is_whole)
        runtime.skipped = budget.skipped
        steps = runtime.epochs.run(setup, start.cursor)
        try:
            for ready in filter(budget.admit, steps):
                step = ready.step
                if not (step.share.count or step.share.remainder) and self.last_batch == "partial":
                    notices.warn("filler")
                if setup.draws.found:
                    notices.warn(*setup.draws.found)
                if setup.serial and setup.readers > 1 and notices.waits_for_indexing(timers):
                    notices.warn("serial", type(self.source).__name__)
                value = deliver(ready)
                progress.advance(start, step.next_cursor, step.epoch_steps)
                progress.share = step.share
                delivered = time.perf_counter()
                timers.count(step.share.count - len(ready.skipped), delivered - resumed)
                yield value
                resumed = time.perf_counter()
                timers.seconds += resumed - delivered
        finally:
            steps.close()
            progress.leave(start)
        if start.used or not start.is_whole:
            progress.advance(start, Cursor(start.cursor.epoch + 1))
        else:
            notices.warn("no step")

    def _delivery(self, adapter: Adapter, setup: Setup) -> Delivery:
        after = None if self.after is None else UserFunction(self.after, "after", self.seed)
        return Delivery(adapter, setup.gpu, self.with_info, after, setup.timers)

    def _choose_gpu(self, adapter: Adapter) -> int | None:
        gpu = choose_gpu(self.device, adapter, with_dali=bool(self.graph))
        if gpu is None and self.device == "auto":
            self._runtime.notices.log("no usable GPU was found, so this loader runs on the CPU")
        return gpu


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
