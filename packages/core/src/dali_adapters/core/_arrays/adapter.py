"""What the core needs to know about a framework."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, ClassVar

from numpy.typing import NDArray


class Adapter(ABC):
    """One framework's arrays, streams and ranks.

    A subclass sets `name` and `array_types`, implements `from_numpy` and `to_numpy`, and is
    registered under its name in the entry-point group ``dali_adapters.frameworks``. The other
    methods default to a framework that runs on the CPU, in one process.

    No method may change a value. One that cannot keep it raises `TypeError` or `ValueError`,
    and the core adds the name of the field.
    """

    name: ClassVar[str]
    array_types: ClassVar[tuple[type, ...]]

    @abstractmethod
    def from_numpy(self, array: NDArray[Any], gpu: int | None = None) -> Any:
        """Hand over a writable, C-contiguous array: shared if `gpu` is None, else uploaded."""

    @abstractmethod
    def to_numpy(self, value: Any) -> NDArray[Any]:
        """Give the values on the host, as a view where the framework has one."""

    def stage(self, array: NDArray[Any], gpu: int) -> Callable[[], Any] | None:
        """Do on a loader's thread what can be done of an upload, such as a copy to pinned memory.

        Gives the rest, which the caller's thread runs in place of `from_numpy`; or None.
        """
        return None

    def finish(self, batch: Any) -> Any:
        """The last step of a loader's hand-off: a whole batch, or its `BatchInfo`."""
        return batch

    def copy(self, value: Any) -> Any:
        """A copy of the same class. That of a view must not hold the rest of what it views."""
        return copy.deepcopy(value)

    def reduce(self, value: Any) -> Any:
        """What ``__reduce__`` should give for a worker process, in place of the array's own."""
        return NotImplemented

    def is_plain(self, value: Any) -> bool:
        """Whether `to_numpy` holds all of `value`. If not, a `collate` can still deliver it."""
        return True

    def to_gpu(self, value: Any, gpu: int) -> Any:
        """Upload an array that is not plain."""
        return self.from_numpy(self.to_numpy(value), gpu)

    def from_dlpack(self, tensor: Any) -> Any:
        """Share a GPU tensor that has ``__dlpack__``, ordered on the current stream."""
        raise TypeError(f'framework "{self.name}" takes no GPU data; use device="cpu"')

    def to_dlpack(self, value: Any) -> Any:
        """Give a dense form of a GPU array that has ``__dlpack__`` and ``__dlpack_device__``."""
        return value

    def gpu_of(self, value: Any) -> int | None:
        """The CUDA ordinal of the GPU that holds `value`, or None. Must not touch CUDA for None."""
        return None

    def current_gpu(self) -> int | None:
        """The CUDA ordinal of this rank's GPU, or None if the framework cannot use one."""
        return None

    def current_stream(self, gpu: int) -> int | None:
        """The handle of the stream that the framework now uses on `gpu`, if it exposes one."""
        return None

    def side_stream(self, gpu: int | None) -> AbstractContextManager[object]:
        """A scope in which the framework works on a new stream, if it lets one choose."""
        return nullcontext()

    def shard(self) -> tuple[int, int]:
        """This process's rank and the number of ranks. Asked whenever an epoch starts."""
        return 0, 1

    def sampler_shard(self, sampler: object) -> tuple[int, int] | None:
        """The rank and number of ranks, if `sampler` already yields only one rank's indices."""
        return None

    def seed(self, seed: int) -> None:  # noqa: B027 - optional
        """Seed the framework's global generator. Called in worker processes only."""

    def random_state(self) -> object:
        """A value that compares equal until something draws from the global generator."""
        return None

    def watch_transforms(self, report: Callable[[str], None]) -> AbstractContextManager[object]:
        """A scope that names the transforms that this thread calls, if they pass over DataNodes."""
        return nullcontext()
