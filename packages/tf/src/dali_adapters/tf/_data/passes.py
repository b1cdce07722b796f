"""The passes over a pipeline that a dataset's iterators make."""

import itertools
import threading
from typing import Any

from dali_adapters.core.adapter import PipelineBatch, PipelineIterator, get_adapter, pipeline_twin

from .._memory import explaining_gpu_memory
from .elements import Batches
from .inputs import Feeder

_PEEKED_BATCHES = 2


class Outputs(PipelineIterator):
    """Yields a pipeline's outputs as a tuple."""

    def __init__(self, pipeline: Any) -> None:
        with explaining_gpu_memory():
            super().__init__(get_adapter("tf"), pipeline, None)

    def __next__(self) -> Any:
        with explaining_gpu_memory():
            return super().__next__()

    def assemble(self, batches: list[PipelineBatch]) -> tuple[Any, ...]:
        return batches[0].outputs


class Passes:
    """A new twin of the pipeline for each pass; or, if it has none, the pipeline itself."""

    def __init__(self, pipeline: Any, feeder: Feeder | None) -> None:
        if feeder:
            pipeline.iter_setup = feeder
        self._feeder = feeder
        twin = pipeline_twin(pipeline)
        self.are_endless = twin is not None
        outputs = Outputs(twin or pipeline)
        self.examples = list(itertools.islice(outputs, _PEEKED_BATCHES))
        self._pipeline = pipeline
        self._shared = None if self.are_endless else outputs
        self._lock = threading.Lock()  # Two threads that run one pipeline deadlock.
        self._latest: object = None

    def open(self) -> Batches:
        """One pass."""
        if self._shared is None:
            with self._lock:
                twin = pipeline_twin(self._pipeline)
            yield from Outputs(twin)
            return
        with self._lock:
            if self._latest is not None:
                if self._feeder:
                    self._feeder.end_epoch()
                    while next(self._shared, None) is not None:
                        pass
                self._shared.reset()
            self._latest = this = object()
            peeked, self.examples = self.examples, []
        yield from peeked
        while True:
            with self._lock:
                if self._latest is not this:
                    raise RuntimeError(
                        "a newer iterator has restarted this dataset's external sources; give "
                        "each loop that runs at the same time its own pipeline and dataset"
                    )
                outputs = next(self._shared, None)
            if outputs is None:
                return
            yield outputs
