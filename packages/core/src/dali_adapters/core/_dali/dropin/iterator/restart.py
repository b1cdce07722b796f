"""How a pipeline whose epoch has no known length gets from mid-epoch to the start of the next."""

from collections.abc import Iterator
from contextlib import suppress
from enum import Enum, auto
from typing import Any

from ... import internals
from ..pipeline import has_iter_setup


class Restart(Enum):
    """Running to the end is always right, but a source that has no end would never get there."""

    DRAIN = auto()
    """The input is known to end: run until it does."""

    REWIND = auto()
    """Every source can be started again: discard only what was prefetched."""

    ENDLESS = auto()
    """The input has no epochs: carry on."""

    UNKNOWN = auto()
    """The input may or may not end, and cannot be started again: carry on, with a warning."""


def restart_of(pipeline: Any, *, has_ended_before: bool) -> Restart:
    """The way to leave the present epoch of a built pipeline."""
    sources = internals.sources.sources(pipeline)
    has_ended = internals.sources.input_ended(pipeline)
    # An iterable without `cycle` would have nothing left after its end.
    if has_ended and all(source.cycle == "raise" for source in sources if source.is_iterable):
        return Restart.DRAIN
    if all(map(_is_endless, sources)) and not has_iter_setup(pipeline):
        return Restart.ENDLESS
    # Rewinding only some of the inputs would pair their samples up wrongly.
    has_other_inputs = (
        has_iter_setup(pipeline)
        or pipeline.reader_meta()
        or any(operator.is_fed for operator in internals.graphs.operators(pipeline))
    )
    if all(map(_can_rewind, sources)) and not has_other_inputs:
        return Restart.REWIND
    if has_ended or has_ended_before or any(source.cycle == "raise" for source in sources):
        return Restart.DRAIN
    return Restart.UNKNOWN


def reopen_sources(pipeline: Any, *, replay: bool) -> None:
    """Start the iterables anew that allow it. With `replay`, read on to the pipeline's position."""
    for index, source in enumerate(internals.sources.sources(pipeline)):
        if not _can_reopen(source):
            continue
        read, batches = internals.sources.reopen_source(pipeline, index)
        items = batches * (pipeline.max_batch_size if source.by_sample else 1)
        with suppress(StopIteration):
            for _ in range(items if replay else 0):
                read()


def _is_endless(source: internals.sources.Source) -> bool:
    return source.cycle in (True, "quiet")


def _can_rewind(source: internals.sources.Source) -> bool:
    return source.takes_index or (_can_reopen(source) and not _is_endless(source))


def _can_reopen(source: internals.sources.Source) -> bool:
    return source.is_iterable and not (source.parallel or isinstance(source.source, Iterator))
