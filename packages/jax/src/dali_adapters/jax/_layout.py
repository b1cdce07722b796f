"""Which rows of a batch each device and each process holds under a sharding."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import jax
from jax.sharding import NamedSharding, PartitionSpec, Sharding


class Layout:
    """A sharding cuts the rows into equal blocks, and several devices may hold the same one.

    Processes that hold the same blocks must load the same samples, so they count as one rank.
    """

    def __init__(self, sharding: Sharding) -> None:
        self.sharding = sharding
        # With a row for each device, every way to cut them comes out even.
        slices: Any = self._for(1).devices_indices_map((len(sharding.device_set),))
        starts = {device: index[0].start or 0 for device, index in slices.items() if index}
        # Blocks are numbered by their first device, as NVIDIA's iterator numbers its pipelines.
        by_id = sorted(starts, key=lambda device: device.id)
        numbers = {start: n for n, start in enumerate(dict.fromkeys(map(starts.get, by_id)))}
        self.block_of = {device: numbers[starts[device]] for device in by_id}
        self.block_count = len(numbers)
        self.local_devices = [device for device in by_id if device in sharding.addressable_devices]
        self.local_blocks = sorted({self.block_of[device] for device in self.local_devices})

        held = defaultdict(set)
        for device, start in starts.items():
            held[device.process_index].add(start)
        shares = sorted({tuple(sorted(share)) for share in held.values()})
        if not self.local_devices:
            raise ValueError(
                f"process {jax.process_index()} has no device in the sharding; make the mesh "
                "from jax.devices()"
            )
        if any(len(share) * len(shares) != self.block_count for share in shares):
            raise ValueError(
                "under the sharding, the processes hold overlapping or unequal parts of a batch; "
                "order the mesh so that any two hold the same rows, or equally many different ones"
            )
        self.rank = shares.index(tuple(sorted(held[jax.process_index()])))
        self.world = len(shares)
        self.processes_share_rows = len(held) > len(shares)

    def from_rows(self, rows: Any) -> Any:
        """The whole array, given the rows that this process holds."""
        sharding = self._for(rows.ndim)
        if rows.ndim and len(rows) % len(self.local_blocks):
            raise ValueError(
                f"its {len(rows)} rows do not split into {len(self.local_blocks)} equal parts"
            )
        if sharding.is_fully_addressable:
            return jax.device_put(rows, sharding)
        shape = (len(rows) * self.world, *rows.shape[1:]) if rows.ndim else ()
        return jax.make_array_from_process_local_data(sharding, rows, shape)  # type: ignore[no-untyped-call]

    def from_blocks(self, blocks: Sequence[Any]) -> Any:
        """The whole array, given each of `local_blocks`. One that is on its device stays there."""
        sharding = self._for(blocks[0].ndim)
        shape = (len(blocks[0]) * self.block_count, *blocks[0].shape[1:])
        by_number = dict(zip(self.local_blocks, blocks, strict=True))
        shards = [
            jax.device_put(_columns(by_number[self.block_of[device]], index), device)
            for device, index in sharding.addressable_devices_indices_map(shape).items()
        ]
        return jax.make_array_from_single_device_arrays(shape, sharding, shards)

    def _for(self, ndim: int) -> Sharding:
        """The sharding, without the axes that an array of `ndim` dimensions lacks."""
        sharding = self.sharding
        if not isinstance(sharding, NamedSharding) or len(sharding.spec) <= ndim:
            return sharding
        spec = PartitionSpec(*tuple(sharding.spec)[:ndim])  # type: ignore[no-untyped-call]
        return NamedSharding(sharding.mesh, spec, memory_kind=sharding.memory_kind)


def check_sharding(sharding: Any) -> None:
    """Refuse anything but a sharding or None."""
    if not (sharding is None or isinstance(sharding, Sharding)):
        raise TypeError(
            f"sharding is a {type(sharding).__name__}; pass a jax.sharding.Sharding, such as "
            'NamedSharding(mesh, PartitionSpec("data"))'
        )


def _columns(block: Any, index: Any) -> Any:
    whole = all(part == slice(None) for part in index[1:])
    return block if whole else block[(slice(None), *index[1:])]
