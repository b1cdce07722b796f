"""The last stages, on the caller's thread: hand-off to the framework, and `after`."""

import time
from dataclasses import dataclass
from typing import Any, NamedTuple

from .._arrays.adapter import Adapter
from .._collate.handoff import native_batch, native_column
from .._read.randomness import UserFunction
from .._stats import Timers
from .assembly import FILLER, Ready


class BatchInfo(NamedTuple):
    """What `with_info=True` yields beside each batch."""

    mask: Any
    """Native bools: false on filler rows."""

    indices: Any
    """Native integers: each row's index in the source, or -1 for filler."""

    epoch: int
    """The number of the epoch."""


@dataclass(frozen=True)
class Delivery:
    """Makes a finished step into what the loader yields."""

    adapter: Adapter
    gpu: int | None
    with_info: bool
    after: UserFunction | None
    timers: Timers

    def __call__(self, ready: Ready) -> Any:
        assert ready.batch
        began = time.perf_counter()
        value = self.adapter.finish(native_batch(ready.batch, self.adapter, self.gpu))
        if self.with_info:
            mask = native_column("info.mask", ready.indices != FILLER, self.adapter, self.gpu)
            indices = native_column("info.indices", ready.indices, self.adapter, self.gpu)
            value = value, self.adapter.finish(BatchInfo(mask, indices, ready.step.epoch))
        handed = time.perf_counter()
        self.timers.add("handoff", handed - began)
        if self.after:
            value = self.after(value, ready.step.epoch, ready.step.position)
            self.timers.add("after", time.perf_counter() - handed)
        return value
