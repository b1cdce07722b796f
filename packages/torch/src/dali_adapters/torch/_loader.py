"""The loader for PyTorch."""

from collections.abc import Iterator, Mapping
from types import SimpleNamespace
from typing import Any

from dali_adapters.core.adapter import Adapter, BaseLoader, get_adapter

from ._trainers import lightning


class Loader(BaseLoader):
    """Batches of `torch.Tensor`, in exact and resumable epochs.

    The rank and the number of ranks come from `torch.distributed`, or from torchrun's variables.
    Given to a Lightning `Trainer`, the loader follows its epochs and is part of its checkpoints.
    """

    def adapter(self) -> Adapter:
        """PyTorch's adapter."""
        return get_adapter("torch")

    def __iter__(self) -> Iterator[Any]:
        """One whole epoch; or after `load_state_dict`, the rest of one."""
        return lightning.iterate(self)

    def state_dict(self) -> dict[str, Any]:
        """What has been delivered, as a small JSON-safe dict that is the same on every rank."""
        return lightning.save(self)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Let the next iterator continue from `state`, at any batch size and number of ranks."""
        lightning.load(self, state)

    @property
    def batch_sampler(self) -> Any:
        """The `sampler` and `batch_size`. Lightning reads these here, as from a `DataLoader`."""
        return SimpleNamespace(sampler=self.sampler, batch_size=self.batch_size)
