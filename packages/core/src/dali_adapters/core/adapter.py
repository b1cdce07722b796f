"""The adapter interface: all of the core that a framework's package may build on."""

from ._arrays.adapter import Adapter
from ._arrays.registry import get_adapter
from ._collate.structure import Structure, map_fields

__all__ = ["Adapter", "Structure", "get_adapter", "map_fields"]
