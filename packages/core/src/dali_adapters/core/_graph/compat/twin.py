"""A second pipeline that starts from the beginning."""

from typing import Any

from nvidia import dali

from .. import internals
from .pipeline import Pipeline, has_iter_setup


def twin_of(pipeline: Any) -> Pipeline | None:
    """A pipeline that gives the same batches from the start; None if Python code feeds this one."""
    if not isinstance(pipeline, dali.Pipeline):
        raise TypeError(f"expected a DALI Pipeline, but got a {type(pipeline).__name__}")
    pipeline.build()
    fed = has_iter_setup(pipeline) or any(op.is_source for op in internals.operators(pipeline))
    if fed or pipeline.is_restored_from_checkpoint:
        return None
    executor = {"exec_async": True, "exec_pipelined": True, "exec_dynamic": True}
    twin: Pipeline = Pipeline.deserialize(pipeline.serialize(), **executor)
    if isinstance(pipeline, Pipeline):
        twin._Pipeline__outputs = pipeline._Pipeline__outputs
    return twin
