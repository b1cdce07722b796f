"""The one iterator over DALI pipelines. Importing it loads no DALI."""

from .copying import copy_into
from .iterator import PipelineBatch, PipelineIterator
from .policy import LastBatchPolicy

__all__ = ["LastBatchPolicy", "PipelineBatch", "PipelineIterator", "copy_into"]
