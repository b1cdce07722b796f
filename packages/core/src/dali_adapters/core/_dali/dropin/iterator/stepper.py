"""Step several pipelines through epochs, by NVIDIA's bookkeeping."""

import base64
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from nvidia import dali

from ...._arrays.structure import Structure
from ... import internals
from ..feeding import TENSOR_LISTS
from ..objects import Objects
from .restart import Restart, reopen_sources, restart_of

_STATE_VERSION = 1


class Part(NamedTuple):
    """One pipeline's part of a step."""

    outputs: Any
    rows: int
    pad: int
    """How many rows at the end are not part of the epoch, under PARTIAL."""


class Stepper:
    """The position of some pipelines in their epoch.

    `convert(pipeline, outputs)` is called while the outputs are valid, and gives what is kept.
    """

    def __init__(
        self,
        pipelines: list[Any],
        convert: Callable[[Any, Any], Any],
        *,
        size: int,
        reader: str | None,
        padded: bool,
        policy: str,
        prepare_first: bool,
    ) -> None:
        _check(pipelines, size, reader, padded)
        self.batch_size: int = pipelines[0].max_batch_size
        self._pipelines = pipelines
        self._convert = convert
        self._reader = reader
        self._options = (size, reader, padded, policy, prepare_first)
        self._prepare_first = prepare_first
        self._has_ended_before = False
        self._start()

    @property
    def is_sized(self) -> bool:
        """Whether the length of an epoch is known."""
        return bool(self._reader or self.counter.size > 0)

    def _start(self) -> None:
        self.counter = internals.iterator.EpochCounter(self._pipelines, *self._options)
        self.has_stepped = self.started = self._ended = False
        self._resuming = any(p.is_restored_from_checkpoint for p in self._pipelines)
        self._before_ahead = self.counter.checkpoints() if self.counter.checkpointing else None
        self.ahead: list[Part] | None = None
        if self._prepare_first:
            try:
                self.ahead = self._next_step()
            except StopIteration:
                raise RuntimeError(
                    "the pipeline gave no batch: its source is empty, or under "
                    f"LastBatchPolicy.DROP a shard has fewer than {self.batch_size} samples"
                ) from None

    def step(self) -> list[Part]:
        """The next step. Raises StopIteration from the end of an epoch until `reset`."""
        self.has_stepped = self.started = True
        self._before_ahead = None
        ahead, self.ahead = self.ahead, None
        return ahead or self._next_step()

    def peek(self) -> list[Part]:
        """The next step, which stays the next one."""
        if self.ahead is None:
            self._before_ahead = self.checkpoints() if self.counter.checkpointing else None
            self.ahead = self._next_step()
        return self.ahead

    def reset(self) -> None:
        """Go to the start of an epoch, unless already there."""
        if self.started and (self._ended or self._leave_epoch()):
            self.counter.reset()
            self.started = self._ended = False
            self.ahead = self._before_ahead = None

    def _next_step(self) -> list[Part]:
        resuming, self._resuming = self._resuming, False
        try:
            return self._run(self._convert)
        except StopIteration:
            if not resuming:
                raise
        # The checkpoint was taken after an epoch's last batch.
        self.counter.reset()
        self._ended = False
        return self._run(self._convert)

    def _run(self, convert: Callable[[Any, Any], Any]) -> list[Part]:
        if self._ended:
            raise StopIteration
        try:
            taken = self.counter.take()
            rows = [_rows(outputs) for outputs in taken]
            try:
                kept = list(map(convert, self._pipelines, taken))
            finally:
                self.counter.advance()
        except StopIteration:
            self._ended = self._has_ended_before = True
            if self.counter.overrun < 0:  # The source ended before `size` was reached.
                self.counter.settle()
            raise
        return list(map(Part, kept, rows, self._padding(rows)))

    def _padding(self, rows: list[int]) -> list[int]:
        full = self.batch_size
        if self.is_sized and min(rows) < full:
            if self._reader or self.counter.overrun < 0:
                raise ValueError(
                    f"a batch has {min(rows)} samples in mid-epoch, but `size` and `reader_name` "
                    f"count {full} for each; leave them out if batches vary in size"
                )
            self.counter.settle()
        elif self.counter.is_partial and self._reader:
            return [min(max(full - real, 0), full) for real in self.counter.rows_in_shards()]
        elif self.counter.is_partial and self.is_sized:
            later = range(len(rows) - 1, -1, -1)
            return [min(max(self.counter.overrun - full * after, 0), full) for after in later]
        return [0] * len(rows)

    def _leave_epoch(self) -> bool:
        """Run to the end of the epoch, or end it early. False if neither can be done."""
        restart = Restart.DRAIN
        pipeline = self._pipelines[0]
        if not self.is_sized:
            restart = restart_of(pipeline, has_ended_before=self._has_ended_before)
        if restart is Restart.UNKNOWN:
            warnings.warn(
                "the iterator continues in mid-epoch, because its source cannot be restarted and "
                'is not known to end; pass `size`, or give external_source cycle="raise"',
                RuntimeWarning,
                stacklevel=4,
            )
        if restart in (Restart.UNKNOWN, Restart.ENDLESS):
            return False
        has_ended_before = self._has_ended_before
        if restart is Restart.REWIND:
            internals.sources.end_input(pipeline)
            reopen_sources(pipeline, replay=False)
        with suppress(StopIteration):
            while True:
                self._run(lambda pipeline, outputs: None)
        self._has_ended_before = has_ended_before or restart is Restart.DRAIN
        return True

    def checkpoints(self) -> list[bytes]:
        """Each pipeline's checkpoint, after the batches that were delivered."""
        checkpoints: list[bytes] = self._before_ahead or self.counter.checkpoints()
        return checkpoints

    def state_dict(self) -> dict[str, Any]:
        """The position after the batches that were delivered, as a JSON-safe dict."""
        encoded = [base64.b64encode(checkpoint).decode() for checkpoint in self.checkpoints()]
        return {**self._identity(), "checkpoints": encoded}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Continue from a `state_dict`. The pipelines are built again."""
        for key, value in self._identity().items():
            if state.get(key) != value:
                raise ValueError(
                    f"the state has {key} {state.get(key)!r}, but this iterator has {value!r}; "
                    "load it into an iterator like the one that saved it"
                )
        checkpoints = [base64.b64decode(text, validate=True) for text in state["checkpoints"]]
        for pipeline, checkpoint in zip(self._pipelines, checkpoints, strict=True):
            internals.pipelines.restore(pipeline, checkpoint)
            reopen_sources(pipeline, replay=True)
        self._start()

    def _identity(self) -> dict[str, Any]:
        size = self._pipelines[0].epoch_size(self._reader) if self._reader else self._options[0]
        return {
            "version": _STATE_VERSION,
            "pipelines": len(self._pipelines),
            "batch_size": self.batch_size,
            "size": size,
        }


def _rows(outputs: Any) -> int:
    """The number of samples in a pipeline's outputs, however they are nested."""
    first = outputs[0]
    if not isinstance(first, (Objects, *TENSOR_LISTS)):
        first = Structure(outputs, lists=True).leaves(outputs)[0]
    return len(first)


def _check(pipelines: list[Any], size: int, reader: str | None, padded: bool) -> None:
    if not pipelines:
        raise ValueError("`pipelines` is empty; pass a pipeline or a list of them")
    for pipeline in pipelines:
        if not isinstance(pipeline, dali.Pipeline):
            raise TypeError(
                f"`pipelines` holds a {type(pipeline).__name__}, not a Pipeline; "
                "call a `pipeline_def` function to get one"
            )
    if len(sizes := {pipeline.max_batch_size for pipeline in pipelines}) > 1:
        raise ValueError(f"the pipelines have the batch sizes {sorted(sizes)}; give them all one")
    if size == 0:
        raise ValueError("`size` is 0; pass the number of samples in an epoch, or -1 if unknown")
    if reader and (size > 0 or padded):
        raise ValueError(
            "`size` and `last_batch_padded` come from the reader; leave them out with `reader_name`"
        )
    if size < 0 and not reader and len(pipelines) > 1:
        raise ValueError(f"{len(pipelines)} pipelines need `size` or `reader_name` to end together")
