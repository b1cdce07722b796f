"""The adapter interface: all of the core that a framework's package may build on."""

from ._arrays.adapter import Adapter
from ._arrays.handoff import collate
from ._arrays.registry import get_adapter
from ._collate.structure import Structure, map_fields
from ._iterator import PipelineBatch, PipelineIterator, copy_into
from ._loader.loader import BaseLoader

__all__ = [
    "Adapter",
    "BaseLoader",
    "PipelineBatch",
    "PipelineIterator",
    "Structure",
    "collate",
    "copy_into",
    "get_adapter",
    "map_fields",
]
