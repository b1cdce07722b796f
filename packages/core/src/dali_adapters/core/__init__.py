"""Exact, resumable data loading on NVIDIA DALI, for any framework."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from . import eager, vision
from ._arrays.classify import ArrayInfo, classify
from ._arrays.convert import convert
from ._arrays.streams import infer_stream
from ._collate.batch import Padded
from ._collate.padding import Pad
from ._dali.availability import require_dali
from ._dali.dropin.iterator import LastBatchPolicy
from ._errors import SampleError, ShardError, Skipped
from ._limits import limits
from ._loader.delivery import BatchInfo
from ._loader.loader import Loader
from ._moved import register_aliases
from ._order.blocks import Blocks
from ._order.buckets import buckets
from ._preview import preview
from ._source.cache.source import cached
from ._source.coco.source import coco
from ._source.columns import columns
from ._source.combine.combined import concat
from ._source.combine.selecting import mix, split, subset
from ._source.contract import Source
from ._source.files.file_list import file_list
from ._source.files.image_folder import image_folder
from ._source.records.parquet import parquet
from ._source.records.recordio import recordio
from ._source.records.tar import tar_shards
from ._source.records.tfrecord import tfrecords
from ._stats import Stats

if TYPE_CHECKING:
    from ._dali.dropin.definition import pipeline_def
    from ._dali.dropin.external_source import external_source
    from ._dali.dropin.pipeline import Pipeline

__all__ = [
    "ArrayInfo",
    "BatchInfo",
    "Blocks",
    "LastBatchPolicy",
    "Loader",
    "Pad",
    "Padded",
    "Pipeline",
    "SampleError",
    "ShardError",
    "Skipped",
    "Source",
    "Stats",
    "buckets",
    "cached",
    "classify",
    "coco",
    "columns",
    "concat",
    "convert",
    "eager",
    "external_source",
    "file_list",
    "image_folder",
    "infer_stream",
    "limits",
    "mix",
    "parquet",
    "pipeline_def",
    "preview",
    "recordio",
    "split",
    "subset",
    "tar_shards",
    "tfrecords",
    "vision",
]

register_aliases()

# These load DALI, so each is imported when it is first used.
_ON_DALI = {
    "Pipeline": "._dali.dropin.pipeline",
    "pipeline_def": "._dali.dropin.definition",
    "external_source": "._dali.dropin.external_source",
}

if not TYPE_CHECKING:  # A type checker would take every misspelt name for one of these.

    def __getattr__(name: str) -> Any:
        if name not in _ON_DALI:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        require_dali(f"{__name__}.{name}")
        return getattr(import_module(_ON_DALI[name], __name__), name)
