"""Earlier names of private modules, under which stored pickles look for their classes."""

import sys
from importlib import import_module

_MOVED = {
    "._arrays.handoff": "._collate.handoff",
    "._collate.structure": "._arrays.structure",
    "._iterator": "._dali.dropin.iterator",
    "._iterator.policy": "._dali.dropin.iterator.policy",
    "._source.file_list": "._source.files.file_list",
    "._source.image_folder": "._source.files.image_folder",
}


def register_aliases() -> None:
    """Let each earlier name import the module that took its place."""
    for earlier, present in _MOVED.items():
        sys.modules[f"{__package__}{earlier}"] = import_module(present, __package__)
