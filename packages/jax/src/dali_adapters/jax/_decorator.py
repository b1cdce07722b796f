"""NVIDIA's decorator that turns a graph function into an iterator factory."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.sharding import Sharding

from dali_adapters import core
from dali_adapters.core import LastBatchPolicy

from ._adapter import first_gpu
from ._iterators import DALIGenericIterator
from ._layout import Layout, check_sharding


def decorator_for(kind: type[DALIGenericIterator]) -> Callable[..., Callable[..., Any]]:
    """`data_iterator`, for iterators of this `kind`."""

    def data_iterator(
        pipeline_fn: Callable[..., Any] | None = None,
        output_map: Sequence[str] = (),
        size: int = -1,
        reader_name: str | None = None,
        auto_reset: str | bool | None = False,
        last_batch_padded: bool = False,
        last_batch_policy: Any = LastBatchPolicy.FILL,
        prepare_first_batch: bool = True,
        sharding: Sharding | None = None,
        devices: Sequence[Any] | None = None,
        pmap_compatible: bool | None = None,
    ) -> Callable[..., Any]:
        """Turn a graph function into a function that returns an iterator.

        That function takes the graph function's arguments, a pipeline's, and `checkpoints`.
        With `sharding` there is a pipeline for each part into which it splits the rows, and with
        `devices` one for each device, stacked for `jax.pmap`. Then `batch_size` counts all of them,
        and the graph function is given `shard_id` and `num_shards`.
        """
        check_sharding(sharding)
        if sharding is not None and devices is not None:
            raise ValueError("`sharding` and `devices` both place the batches; pass only one")

        def decorate(function: Callable[..., Any]) -> Callable[..., DALIGenericIterator]:
            @functools.wraps(function)
            def create(
                *args: Any, checkpoints: Sequence[Any] | None = None, **kwargs: Any
            ) -> DALIGenericIterator:
                shards = _shards(sharding, devices, kwargs)
                if checkpoints and len(checkpoints) != len(shards):
                    raise ValueError(
                        f"there are {len(checkpoints)} checkpoints for {len(shards)} pipelines; "
                        "restore on as many devices as the checkpoints were taken on"
                    )
                factory = core.pipeline_def(function, num_threads=4, device_id=0)
                pipelines = [
                    factory(*args, **kwargs | shard, checkpoint=checkpoint)
                    for shard, checkpoint in zip(
                        shards, checkpoints or [None] * len(shards), strict=True
                    )
                ]
                iterator = kind(
                    pipelines,
                    output_map,
                    size,
                    reader_name,
                    auto_reset,
                    last_batch_padded,
                    last_batch_policy,
                    prepare_first_batch,
                    sharding,
                    devices is not None if pmap_compatible is None else pmap_compatible,
                )
                iterator._devices = devices
                return iterator

            return create

        return decorate if pipeline_fn is None else decorate(pipeline_fn)

    return data_iterator


data_iterator = decorator_for(DALIGenericIterator)


def _shards(
    sharding: Sharding | None, devices: Sequence[Any] | None, given: dict[str, Any]
) -> list[dict[str, Any]]:
    """The arguments in which this process's pipelines differ."""
    if sharding is not None:
        layout = Layout(sharding)
        if layout.processes_share_rows and given.get("seed") in (None, -1):
            raise ValueError(
                "under the sharding several processes hold the same rows, so their pipelines must "
                "draw the same numbers; pass the same `seed` in each"
            )
        count = layout.block_count
        homes = {layout.block_of[device]: device for device in reversed(layout.local_devices)}
    elif devices is not None:
        if jax.process_count() > 1:
            raise ValueError("`devices` works within one process; pass `sharding` for several")
        count, homes = len(devices), dict(enumerate(devices))
    else:
        return [{}]
    if given.get("batch_size", 0) < count:
        raise ValueError(
            f"batch_size is {given.get('batch_size')}, but it is split among {count} pipelines; "
            f"pass at least {count}"
        )
    return [
        {
            "batch_size": given["batch_size"] // count,
            "device_id": first_gpu([device]) or 0,
            "shard_id": number,
            "num_shards": count,
        }
        for number, device in sorted(homes.items())
    ]
