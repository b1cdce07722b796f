"""The adapter interface: all of the core that a framework's package may build on."""

from ._arrays.adapter import Adapter
from ._arrays.capsules import Capsule
from ._arrays.numpy import is_numeric
from ._arrays.registry import get_adapter
from ._arrays.structure import Structure, describe, map_fields
from ._collate.handoff import collate
from ._collate.padding import pads
from ._dali.deferred import dali_module, pipeline_twin, wait_for_stream
from ._dali.dropin.iterator import PipelineBatch, PipelineIterator, copy_into
from ._loader.loader import BaseLoader
from ._loader.steering import Steered
from ._read.randomness import rng_caller

__all__ = [
    "Adapter",
    "BaseLoader",
    "Capsule",
    "PipelineBatch",
    "PipelineIterator",
    "Steered",
    "Structure",
    "collate",
    "copy_into",
    "dali_module",
    "describe",
    "get_adapter",
    "is_numeric",
    "map_fields",
    "pads",
    "pipeline_twin",
    "rng_caller",
    "wait_for_stream",
]
