"""Native PyTorch batches from dali-adapters."""

from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from dali_adapters.core import LastBatchPolicy
from dali_adapters.core.adapter import dali_module

# Not in `__all__`: a star import would replace DALI's `fn`, or load DALI for `to_torch_type`.
from . import experimental as experimental
from . import fn as fn
from ._function import TorchPythonFunction
from ._hooks.pipeline import DataPipeline
from ._iterators import (
    DALIClassificationIterator,
    DALIGenericIterator,
    DALIRaggedIterator,
    feed_ndarray,
)
from ._loader import Loader

if TYPE_CHECKING:
    from ._trainers.datamodule import DataModule

    to_torch_type: dict[Any, Any]

__all__ = [
    "DALIClassificationIterator",
    "DALIGenericIterator",
    "DALIRaggedIterator",
    "DataModule",
    "DataPipeline",
    "LastBatchPolicy",
    "Loader",
    "TorchPythonFunction",
    "feed_ndarray",
]

if not TYPE_CHECKING:  # A type checker would take every misspelt name for `DataModule`.

    def __getattr__(name: str) -> Any:
        if name == "to_torch_type":
            return dali_module("plugin.pytorch").to_torch_type
        if name != "DataModule":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        if find_spec("lightning") is None:
            raise ImportError(
                'DataModule needs Lightning, which is not installed; install the "lightning" '
                'extra: pip install "dali-adapters[lightning]"'
            )
        from ._trainers.datamodule import DataModule

        return DataModule
