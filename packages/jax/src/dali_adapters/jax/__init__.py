"""Native JAX batches from dali-adapters."""

from ._iterators import DALIGenericIterator, data_iterator
from ._loader import Loader

__all__ = ["DALIGenericIterator", "Loader", "data_iterator"]
