"""Native PyTorch batches from dali-adapters."""

from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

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

__all__ = [
    "DALIClassificationIterator",
    "DALIGenericIterator",
    "DALIRaggedIterator",
    "DataModule",
    "DataPipeline",
    "Loader",
    "feed_ndarray",
]

if not TYPE_CHECKING:  # A type checker would take every misspelt name for `DataModule`.

    def __getattr__(name: str) -> Any:
        if name != "DataModule":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        if find_spec("lightning") is None:
            raise ImportError(
                'DataModule needs Lightning, which is not installed; install the "lightning" '
                'extra: pip install "dali-adapters[lightning]"'
            )
        from ._trainers.datamodule import DataModule

        return DataModule
