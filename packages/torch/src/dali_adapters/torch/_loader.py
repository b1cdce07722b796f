"""The loader for PyTorch."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from torch.utils.data import DataLoader

from dali_adapters.core.adapter import Adapter, BaseLoader, get_adapter

from ._trainers import lightning
from ._trainers.dataloader import LoaderDataLoader


@dataclass(frozen=True, eq=False, repr=False)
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

    def dataloader(self, *, even_batches: bool | None = None) -> DataLoader[Any]:
        """This loader as a `DataLoader`, for Accelerate, the Hugging Face `Trainer` and Fabric.

        It yields this loader's batches and shares its state. They do not shard it again.

        Args:
            even_batches: Whether all ranks get equally many rows in an epoch's last step, for
                which some repeat a sample. Accelerate's ``gather_for_metrics`` needs that, and
                drops the repeats. None does so, with a warning, once there is an `Accelerator`.
        """
        if even_batches not in (True, False, None):
            raise TypeError(f"even_batches must be True, False or None, not {even_batches!r}")
        return LoaderDataLoader(self, even_batches)

    @property
    def dataset(self) -> Any:
        """The source, by a `DataLoader`'s name for it."""
        if lightning.is_overfitting(self):
            # It would take whatever has a data set for a DataLoader, and fail to rebuild it.
            raise AttributeError("dataset")
        return vars(self).get("dataset", self.source)

    @dataset.setter
    def dataset(self, value: Any) -> None:
        vars(self)["dataset"] = value  # A subclass may have its own use for the name.

    @property
    def batch_sampler(self) -> Any:
        """The `sampler` and `batch_size`. Lightning reads these here, as from a `DataLoader`."""
        return SimpleNamespace(sampler=self.sampler, batch_size=self.batch_size)


# The decorator lets editors see the arguments. Programs may still add attributes of their own.
del Loader.__setattr__, Loader.__delattr__
