"""Native MXNet batches from dali-adapters. Import this before `mxnet`; it lets MXNet import."""

from ._iterators import (
    DALIClassificationIterator,
    DALIGenericIterator,
    DALIGluonIterator,
    feed_ndarray,
)
from ._loader import Loader

__all__ = [
    "DALIClassificationIterator",
    "DALIGenericIterator",
    "DALIGluonIterator",
    "Loader",
    "feed_ndarray",
]
