"""Native JAX batches from dali-adapters."""

from dali_adapters.core import LastBatchPolicy

from . import fn as fn  # Not in `__all__`: a star import would replace DALI's `fn`.
from ._decorator import data_iterator
from ._iterators import DALIGenericIterator
from ._loader import Loader

__all__ = ["DALIGenericIterator", "LastBatchPolicy", "Loader", "data_iterator"]
