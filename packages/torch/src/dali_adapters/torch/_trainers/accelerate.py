"""Do for Accelerate what its own data loaders do. It is imported only if the program has."""

import sys
import warnings
from collections.abc import Iterator
from typing import Any

from dali_adapters.core.adapter import BaseLoader, Steered

SHARDED_AGAIN = (
    "another DataLoader has been built from the parts of loader.dataloader(), whose batches are "
    "already this rank's share. Give it to accelerator.prepare before skip_first_batches, and to "
    "nothing else that shards. If you do, this Accelerate is not supported; 1.16 is"
)


def is_active() -> bool:
    """Whether the program has made an `Accelerator`, as the Hugging Face `Trainer` does."""
    return "accelerate.state" in sys.modules and sys.modules["accelerate.state"].is_initialized()


class _Active:
    """What Accelerate reads of the data loader in use, in `accumulate` and `gather_for_metrics`."""

    end_of_dataloader = False
    remainder = 0


def batches(
    loader: BaseLoader, iterator: Iterator[Any], skip: int, even: bool | None, dataset: object
) -> Iterator[Any]:
    """The batches of `iterator` on Accelerate's device, telling it which is the last."""
    from accelerate.state import AcceleratorState, GradientState
    from accelerate.utils import send_to_device

    state, gradients, active = AcceleratorState(), GradientState(), _Active()
    _check(loader, state, gradients, dataset)
    steered = Steered(loader, iterator, skip=skip, even=even is not False)
    gradients._add_dataloader(active)
    try:
        for batch in steered:
            active.end_of_dataloader, active.remainder = steered.is_last, steered.remainder
            repeats = steered.remainder and steered.has_filler and loader.last_batch != "pad"
            if repeats and even is None:
                warnings.warn(
                    "this rank's last batch repeats a sample, as Accelerate can only gather "
                    "batches of one size; gather_for_metrics drops it. To train on each sample "
                    "once, call dataloader(even_batches=False); to keep this, pass True",
                    stacklevel=2,
                )
            yield send_to_device(batch, state.device)
    finally:
        gradients._remove_dataloader(active)


def _check(loader: BaseLoader, state: Any, gradients: Any, dataset: object) -> None:
    for name in ("_add_dataloader", "_remove_dataloader"):
        if not hasattr(gradients, name):
            raise RuntimeError(
                f"this Accelerate has no GradientState.{name}, through which loader.dataloader() "
                "tells it where an epoch ends; install accelerate 1.16, or upgrade dali-adapters"
            )
    if getattr(gradients.active_dataloader, "dataset", None) is dataset:
        raise RuntimeError(SHARDED_AGAIN)
    parallelism = state.parallelism_config
    if loader.shard is None and parallelism and parallelism.non_data_parallel_size > 1:
        raise ValueError(
            "with tensor or context parallelism, several processes need the same batch; pass "
            "the rank and the size of the data-parallel group as the loader's `shard`"
        )
