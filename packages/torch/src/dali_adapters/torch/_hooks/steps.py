"""The steps that hooks are put together with. All of them can be pickled."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch

from dali_adapters.core.adapter import Structure, collate, get_adapter, map_fields, rng_caller

Step = Callable[[Any], Any]


@dataclass(frozen=True)
class Chain:
    """Steps that run one after another, and the pipeline that they are from."""

    owner: object
    steps: Sequence[Step]

    def __call__(self, value: Any) -> Any:
        for step in self.steps:
            value = step(value)
        return value


class RandomChain(Chain):
    """A chain that asks a loader for a generator, for those of its steps that do."""

    def __call__(self, value: Any, rng: np.random.Generator) -> Any:  # type: ignore[override]
        for step, with_rng in zip(self.steps, self._callers, strict=True):
            value = with_rng(value, rng) if with_rng else step(value)
        return value

    @cached_property
    def _callers(self) -> list[Callable[[Any, np.random.Generator], Any] | None]:
        return [rng_caller(step) for step in self.steps]


@dataclass(frozen=True)
class WorkerHalf(Chain):
    """A `DataLoader`'s `collate_fn`, which knows what is left to do on the device."""

    rest: Chain


def each(step: Step, samples: Sequence[Any]) -> list[Any]:
    """Apply `step` to each sample."""
    return [step(sample) for sample in samples]


def beside_info(step: Step, pair: tuple[Any, Any]) -> tuple[Any, Any]:
    """Apply `step` to the batch of a ``(batch, info)``."""
    return step(pair[0]), pair[1]


def as_tensors(samples: Any) -> Any:
    """Make tensors of NumPy arrays, as nothing else would be moved to the device."""

    def convert(_: str, leaf: Any) -> Any:
        numeric = isinstance(leaf, np.ndarray) and leaf.dtype.kind in "biufc"
        return get_adapter("torch").from_numpy(np.array(leaf, order="C")) if numeric else leaf

    return [map_fields(convert, sample, lists=True) for sample in samples]


def collate_on_host(samples: Sequence[Any]) -> Any:
    """A loader's default collation."""
    return collate(samples, get_adapter("torch"))


def collate_on_device(samples: Sequence[Any]) -> Any:
    """A loader's default collation, with no tensor leaving its device."""
    structure = Structure(samples[0])
    rows = [structure.leaves(sample, f"row {row}") for row, sample in enumerate(samples)]
    gpu = next((leaf.device.index for leaf in rows[0] if _is_tensor(leaf) and leaf.is_cuda), None)

    def column(name: str, leaves: tuple[Any, ...]) -> Any:
        if all(map(_is_tensor, leaves)) and len({(x.dtype, x.ndim) for x in leaves}) == 1:
            return torch.stack(leaves) if len({x.shape for x in leaves}) == 1 else list(leaves)
        return collate([{name: leaf} for leaf in leaves], get_adapter("torch"), gpu)[name]

    return structure.build(map(column, structure.names, zip(*rows, strict=True)))


def uncollate(batch: Any) -> list[Any]:
    """The samples of a batch."""
    structure = Structure(batch)
    return [structure.build(row) for row in zip(*structure.leaves(batch), strict=True)]


def _is_tensor(leaf: Any) -> bool:
    return isinstance(leaf, torch.Tensor)
