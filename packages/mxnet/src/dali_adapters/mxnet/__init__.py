"""Native MXNet batches from dali-adapters. Import this before `mxnet`; it lets MXNet import."""

from dali_adapters.core import LastBatchPolicy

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
    "LastBatchPolicy",
    "Loader",
    "feed_ndarray",
]
