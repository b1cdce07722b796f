"""A loader as a torch `DataLoader`, for trainers that take nothing else.

They take a `DataLoader` apart, to shard it or to skip batches. So each part is here, and answers
in the way that leaves the work to the loader.
"""

import inspect
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import torch
from torch.utils.data import DataLoader, Dataset, DistributedSampler

from dali_adapters.core.adapter import BaseLoader, Steered

from . import accelerate, lightning


class LoaderDataLoader(DataLoader[Any]):
    """What `Loader.dataloader` gives."""

    # Accelerate takes such a one as it is, and puts its state into `save_state`.
    _is_accelerate_prepared = True
    use_stateful_dataloader = True

    def __init__(self, loader: BaseLoader, even_batches: bool | None = None, **_: object) -> None:
        """Lightning builds a `DataLoader` anew to replace its sampler. The loader keeps its own."""
        self._tickets = _Tickets(loader, even_batches, _Source(loader.source))
        super().__init__(
            self._tickets.dataset,
            batch_sampler=self._tickets,
            collate_fn=_unchanged,
            generator=torch.Generator(),  # Or a copy that skips would draw from the global one.
        )
        self.loader, self.even_batches = loader, even_batches
        # Fabric's wrapper has the attributes of the instance, and none of the class.
        vars(self).update(
            sampler=_Sharded(loader),
            batch_size=loader.batch_size,
            drop_last=loader.last_batch == "drop",
            set_epoch=loader.set_epoch,
            state_dict=loader.state_dict,
            load_state_dict=loader.load_state_dict,
        )

    def __len__(self) -> int:
        return len(self.loader)

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return f"<DataLoader of {self.loader!r}>"

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        return self._tickets.batches(skip=0)


class _Sharded(DistributedSampler[int]):
    """Fabric and Lightning add no sampler where they find one of this class."""

    def __init__(self, loader: BaseLoader) -> None:
        self._loader = loader

    @property
    def rank(self) -> int:  # type: ignore[override]
        return (self._loader.shard or self._loader.adapter().shard())[0]

    @property
    def num_replicas(self) -> int:  # type: ignore[override]
        return (self._loader.shard or self._loader.adapter().shard())[1]

    def set_epoch(self, epoch: int) -> None:
        # Fabric counts from 0 in a resumed run too, and Lightning's number can be one ahead.
        frame = inspect.currentframe()
        if not (frame and frame.f_back and lightning.is_lightnings(frame.f_back)):
            self._loader.set_epoch(epoch)

    def __iter__(self) -> NoReturn:
        raise TypeError("the loader has the order; with_info=True gives each batch's indices")

    __len__ = __iter__


class _Pass:
    """One epoch of a `DataLoader` that was built from our parts. It starts at its first ticket."""

    def __init__(self, tickets: "_Tickets") -> None:
        self._tickets = tickets
        self._batches: Iterator[Any] = iter(())
        self.expected: int | None = None

    def take(self, number: int) -> Any:
        if self.expected is None:
            self._batches = self._tickets.batches(skip=number)
        elif number != self.expected:
            raise RuntimeError(accelerate.SHARDED_AGAIN)
        self.expected = number + 1
        return next(self._batches)  # A DataLoader ends where its data set raises StopIteration.


@dataclass(frozen=True)
class _Ticket:
    """Stands for the indices of one batch, and costs nothing if it is skipped."""

    epoch: _Pass
    number: int

    def __iter__(self) -> NoReturn:
        raise RuntimeError(accelerate.SHARDED_AGAIN)

    __len__ = __iter__


class _Tickets:
    """The batch sampler. `skip_first_batches` puts it, less its start, in a plain `DataLoader`."""

    sampler = None  # Lightning 2.5.0 reads it from every batch sampler.

    def __init__(self, loader: BaseLoader, even: bool | None, dataset: "_Source") -> None:
        self._loader, self._even = loader, even
        self.dataset, self.batch_size = dataset, loader.batch_size

    def batches(self, skip: int) -> Iterator[Any]:
        """The loader's next epoch, without its first `skip` batches."""
        loader, even = self._loader, self._even
        if accelerate.is_active():
            return accelerate.batches(loader, iter(loader), skip, even, self.dataset)
        return Steered(loader, iter(loader), skip=skip, even=bool(even))

    def set_epoch(self, epoch: int) -> None:
        """The Hugging Face `Trainer` calls this for the epoch that it resumes."""
        self._loader.set_epoch(epoch)

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[Any]:
        epoch, length = _Pass(self), lightning.length(self._loader)
        # The ticket after the last batch ends the epoch, even if all batches were skipped.
        for number in itertools.count():
            if number > length and epoch.expected is None:
                return
            yield _Ticket(epoch, number)


class _Source(Dataset[Any]):
    """The loader's source, which also gives the batch for a ticket.

    It is never an `IterableDataset`, as `skip_first_batches` would then walk it without the loader.
    """

    def __init__(self, source: Any) -> None:
        self._source = source

    def __len__(self) -> int:
        return len(self._source)

    def __iter__(self) -> Iterator[Any]:
        items: Iterator[Any] = iter(self._source)
        return items

    def __getitem__(self, index: Any) -> Any:
        return self._source[index]

    def __getitems__(self, wanted: _Ticket | Sequence[int]) -> Any:
        if isinstance(wanted, _Ticket):
            return wanted.epoch.take(wanted.number)
        return [self._source[index] for index in wanted]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._source, name)


def _unchanged(batch: Any) -> Any:
    return batch
