"""`nvidia.dali.plugin.pytorch.experimental`, whose `proxy` is NVIDIA's own."""

from typing import Any

from dali_adapters.core.adapter import dali_module


def __getattr__(name: str) -> Any:
    if name != "proxy":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return dali_module("plugin.pytorch.experimental.proxy")
