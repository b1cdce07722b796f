"""The iterator of `nvidia.dali.plugin.jax.clu`, for CLU's `PeekableDatasetIterator` protocol."""

import threading
from concurrent.futures import Future, ThreadPoolExecutor
from functools import wraps
from typing import Any

import jax
import numpy as np

from dali_adapters.core.adapter import PipelineBatch

from ._decorator import decorator_for
from ._iterators import DALIGenericIterator

__all__ = ["DALIGenericPeekableIterator", "peekable_data_iterator"]


class DALIGenericPeekableIterator(DALIGenericIterator):
    """A `DALIGenericIterator` that can show its next batch. All batches must have one spec."""

    @wraps(DALIGenericIterator.__init__)  # type: ignore[misc]
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._mutex = threading.RLock()
        self._pool = ThreadPoolExecutor(1)
        self._element_spec: Any = None

    def assemble(self, batches: list[PipelineBatch]) -> Any:
        """One dict for the step, which must fit `element_spec`."""
        batch = super().assemble(batches)
        spec = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), batch)  # type: ignore[no-untyped-call]
        if self._element_spec not in (None, spec):
            raise ValueError(
                f"the batch is {spec}, but the first was {self._element_spec}; a peekable "
                "iterator needs one shape and type for each output"
            )
        self._element_spec = spec
        return batch

    def __next__(self) -> Any:
        with self._mutex:
            return super().__next__()

    def peek(self) -> Any:
        """The next batch, which stays the next. Finding none ends the epoch, as `next` does."""
        with self._mutex:
            try:
                return super().peek()
            except StopIteration:
                return super().__next__()

    def peek_async(self) -> Future[Any]:
        """`peek`, on another thread."""
        return self._pool.submit(self.peek)

    def reset(self) -> None:
        """Start a new epoch."""
        with self._mutex:
            super().reset()

    @property
    def element_spec(self) -> Any:
        """A `jax.ShapeDtypeStruct` for each output."""
        if self._element_spec is None:
            self.peek()
        return self._element_spec

    @property
    def is_nonpadding(self) -> Any:
        """For each row of the latest batch, whether it is part of the epoch. Needs a reader."""
        sizes = self._shard_sizes_per_gpu_initial[self._shards_id]
        positions = np.arange(self._counter - self.batch_size, self._counter)
        mask = (positions < sizes[:, None]).ravel()
        return mask if self._layout is None else self._layout.from_rows(mask)


peekable_data_iterator = decorator_for(DALIGenericPeekableIterator)
