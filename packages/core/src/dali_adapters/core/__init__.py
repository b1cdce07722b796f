"""Exact, resumable data loading on NVIDIA DALI, for any framework."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from . import eager, vision
from ._arrays.classify import ArrayInfo, classify
from ._arrays.convert import convert
from ._arrays.streams import infer_stream
from ._collate.batch import Padded
from ._errors import SampleError, Skipped
from ._graph.availability import require_dali
from ._iterator import LastBatchPolicy
from ._limits import limits
from ._loader.delivery import BatchInfo
from ._loader.loader import Loader
from ._preview import preview
from ._source.columns import columns
from ._source.file_list import file_list
from ._source.image_folder import image_folder
from ._stats import Stats

if TYPE_CHECKING:
    from ._graph.compat.definition import pipeline_def
    from ._graph.compat.external_source import external_source
    from ._graph.compat.pipeline import Pipeline

__all__ = [
    "ArrayInfo",
    "BatchInfo",
    "LastBatchPolicy",
    "Loader",
    "Padded",
    "Pipeline",
    "SampleError",
    "Skipped",
    "Stats",
    "classify",
    "columns",
    "convert",
    "eager",
    "external_source",
    "file_list",
    "image_folder",
    "infer_stream",
    "limits",
    "pipeline_def",
    "preview",
    "vision",
]

# These load DALI, so each is imported when it is first used.
_ON_DALI = {
    "Pipeline": "._graph.compat.pipeline",
    "pipeline_def": "._graph.compat.definition",
    "external_source": "._graph.compat.external_source",
}

if not TYPE_CHECKING:  # A type checker would take every misspelt name for one of these.

    def __getattr__(name: str) -> Any:
        if name not in _ON_DALI:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        require_dali(f"{__name__}.{name}")
        return getattr(import_module(_ON_DALI[name], __name__), name)
