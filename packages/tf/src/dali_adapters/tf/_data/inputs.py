"""Feed a pipeline's external sources from datasets."""

from collections.abc import Iterator, Mapping
from dataclasses import KW_ONLY, dataclass
from itertools import islice
from typing import Any

import numpy as np
import tensorflow as tf


@dataclass(frozen=True)
class Input:
    """A dataset of samples, or with `batch` of batches, and the layout of one sample."""

    dataset: tf.data.Dataset
    _: KW_ONLY
    layout: str | None = None
    batch: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.dataset, tf.data.Dataset):
            raise TypeError(f"an input is a {type(self.dataset).__name__}; pass a tf.data.Dataset")
        if not isinstance(self.batch, bool):
            raise TypeError(f"batch is {self.batch!r}; pass True for batches, or False for samples")


class Feeder:
    """A pipeline's `iter_setup`. An epoch is a pass over the inputs, until one of them ends."""

    def __init__(self, pipeline: Any, inputs: Mapping[str, tf.data.Dataset | Input]) -> None:
        self._pipeline = pipeline
        self._inputs = {
            name: given if isinstance(given, Input) else Input(given)
            for name, given in inputs.items()
        }
        self._open: dict[str, Iterator[Any]] = {}

    def __call__(self) -> None:
        self._open = self._open or {name: iter(i.dataset) for name, i in self._inputs.items()}
        batches = {name: self._next_batch(name) for name in self._inputs}
        if not (rows := min(map(len, batches.values()))):
            self._open = {}
            raise StopIteration
        for name, batch in batches.items():
            given = self._inputs[name]
            # Samples end with the shortest input, as in `zip`.
            self._pipeline.feed_input(name, batch if given.batch else batch[:rows], given.layout)

    def end_epoch(self) -> None:
        """Act as if the inputs had ended."""
        self._open = {name: iter(()) for name in self._open}

    def _next_batch(self, name: str) -> Any:
        arrays = (np.asarray(tensor) for tensor in self._open[name])
        if self._inputs[name].batch:
            return next(arrays, ())
        return list(islice(arrays, self._pipeline.max_batch_size))
