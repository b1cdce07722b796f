"""Native PyTorch batches from dali-adapters."""

from ._iterators import (
    DALIClassificationIterator,
    DALIGenericIterator,
    DALIRaggedIterator,
    feed_ndarray,
)
from ._loader import Loader

__all__ = [
    "DALIClassificationIterator",
    "DALIGenericIterator",
    "DALIRaggedIterator",
    "Loader",
    "feed_ndarray",
]
