"""The external sources that a pipeline calls."""

from collections.abc import Callable
from typing import Any, NamedTuple

from nvidia.dali import Pipeline
from nvidia.dali import external_source as source_module
from nvidia.dali._utils import external_source_impl


class Source(NamedTuple):
    """The arguments of an external source that has a `source`."""

    source: Any
    cycle: Any
    parallel: bool
    by_sample: bool
    is_iterable: bool
    takes_index: bool


def sources(pipeline: Pipeline) -> list[Source]:
    """The external sources that a built pipeline calls."""
    called = external_source_impl.SourceKind.CALLABLE
    return [
        Source(
            about.source,
            about.cycle,
            group.parallel,
            not group.batch,
            about.kind != called,
            about.has_inputs,
        )
        for group in pipeline._input_callbacks or ()
        for about in [group.source_desc]
    ]


def is_generator_function(source: Any) -> bool:
    """Whether DALI calls `source` once and iterates over the result."""
    return bool(external_source_impl._is_generator_function(source))


def takes_index(source: Callable[..., Any]) -> bool:
    """Whether DALI passes the position to a callable `source`. Refuses other signatures."""
    return bool(external_source_impl.accepted_arg_count(source))


def reopen_source(pipeline: Pipeline, index: int) -> tuple[Callable[[], Any], int]:
    """Start one of `sources`, an iterable, anew. Gives what reads it, and its batch number."""
    group = pipeline._input_callbacks[index]
    about = group.source_desc
    group.callback, _ = source_module._get_callback_from_source(about.source, about.cycle)
    return group.callback, group.current_iter


def call_sources(pipeline: Pipeline) -> None:
    """Feed one batch from each source, and launch nothing. Raises StopIteration at their end."""
    Pipeline._iter_setup(pipeline)


def input_ended(pipeline: Pipeline) -> bool:
    """Whether a source has raised StopIteration since the last `reset`."""
    return bool(pipeline._last_iter)


def end_input(pipeline: Pipeline) -> None:
    """Act as if a source had raised StopIteration."""
    pipeline._last_iter = True
