"""The loader for JAX."""

import operator
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from jax.sharding import Sharding

from dali_adapters.core.adapter import Adapter, BaseLoader, get_adapter, pads

from ._layout import Layout, check_sharding
from ._sharded import ShardedAdapter


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Loader(BaseLoader):
    """Batches of `jax.Array`, in exact and resumable epochs.

    The rank and the number of ranks come from `jax.distributed`, or from `sharding`.
    """

    sharding: Sharding | None = None
    """How every array is placed; an axis that a field lacks is ignored.

    If it spans processes, the arrays are global, and `batch_size` counts the rows on this
    process's devices. Processes that hold the same rows load the same samples.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        check_sharding(self.sharding)

    def adapter(self) -> Adapter:
        """JAX's adapter, which places batches by `sharding`."""
        if self.sharding is None:
            return get_adapter("jax")
        free_form = bool(self.collate) and not (self.graph or self.pad or self.ragged)
        return ShardedAdapter(self.sharding, self.batch_size, lists=free_form)

    def __iter__(self) -> Iterator[Any]:
        """One whole epoch; or after `load_state_dict`, the rest of one."""
        # What would fail in the last step, and in some processes only, fails now and in all.
        if self.sharding is not None:
            layout = Layout(self.sharding)
            self._check_fields(layout)
            self._check_processes(layout)
            self._check_rows(layout)
        return super().__iter__()

    def _check_fields(self, layout: Layout) -> None:
        if self.ragged:
            name = min(self.ragged)
            raise ValueError(
                f'field "{name}" is in `ragged`, but a list of rows cannot be sharded; pass '
                f'pad={{"{name}": length}} instead'
            )
        for name, pad in pads(self.pad).items():
            if layout.world > 1 and None in pad.axes:
                raise ValueError(
                    f'pad["{name}"] is {pad.length}, but every process needs the same shape for a '
                    "global array; give it a fixed length"
                )

    def _check_processes(self, layout: Layout) -> None:
        share = layout.rank, layout.world
        if layout.processes_share_rows and self.shard not in (None, share, (0, 1)):
            raise ValueError(
                f"shard is {self.shard}, but under the sharding several processes hold the same "
                f"rows, which makes this one {share}; leave `shard` out"
            )
        if layout.world > 1 and self.batches is not None:
            raise ValueError(
                "`batches` may differ in size, but every process needs the same shape for a global "
                "array; pass `batch_size`, with `sampler` for the order, or leave `sharding` out"
            )

    def _check_rows(self, layout: Layout) -> None:
        parts = len(layout.local_blocks)
        if self.batch_size and self.batch_size % parts:
            raise ValueError(
                f"batch_size is {self.batch_size}, but the sharding splits this process's rows "
                f"into {parts} equal parts; make it a multiple of {parts}"
            )
        if self.max_errors and self.last_batch != "pad" and layout.block_count > 1:
            raise ValueError(
                "a skipped sample would leave a batch that the sharding cannot split; with "
                'max_errors, pass last_batch="pad", which masks its row'
            )
        if self.last_batch != "partial" or self.batch_size is None:
            return
        length = operator.length_hint(self.source if self.sampler is None else self.sampler, -1)
        ranks = (self.shard or self.adapter().shard())[1]
        tail = length % (self.batch_size * ranks)
        if length < 0:
            fits, found = layout.world == 1, "the last step may be short"
        else:
            fits = tail == 0 if layout.world > 1 else parts == 1 or tail % (parts * ranks) == 0
            found = f"the last step has {tail} of the {length} samples"
        if not fits:
            raise ValueError(
                f"{found}, which the sharding cannot place; pass "
                'last_batch="pad" with with_info=True for a mask, or last_batch="drop"'
            )
