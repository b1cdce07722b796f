"""JAX's arrays, devices and processes."""

from collections.abc import Iterable
from typing import Any

import jax
import jax.experimental
import numpy as np
from numpy.typing import NDArray

from dali_adapters.core.adapter import Adapter

from ._dtypes import narrowed
from ._pytrees import register_dataclasses

# It left jax.experimental in JAX 0.8.
_enable_x64 = vars(jax if hasattr(jax, "enable_x64") else jax.experimental)["enable_x64"]


class JaxAdapter(Adapter):
    """Batches as `jax.Array`, each on one device."""

    name = "jax"
    array_types = (jax.Array,)

    def from_numpy(self, array: NDArray[Any], gpu: int | None = None) -> Any:
        # Without a device argument the array is uncommitted, so it can meet arguments anywhere.
        with jax.default_device(_local_device(gpu)):
            return jax.device_put(narrowed(array))

    def to_numpy(self, value: jax.Array) -> NDArray[Any]:
        if value.is_deleted():
            raise ValueError("the JAX array was donated or deleted; pass a copy to the donor")
        if not (value.is_fully_addressable or value.is_fully_replicated):
            raise ValueError(
                "the JAX array is spread over several processes; pass its addressable shards, or "
                "gather it with jax.experimental.multihost_utils.process_allgather"
            )
        return np.asarray(value)

    def from_dlpack(self, tensor: Any) -> Any:
        with _enable_x64(True):
            array: Any = jax.dlpack.from_dlpack(tensor)
        if array.dtype == jax.dtypes.canonicalize_dtype(array.dtype):
            # The same memory, uncommitted as from `from_numpy`. JAX has no function for that.
            return type(array)(array.aval, array.sharding, [array], committed=False)
        # Whether the values fit must be known now, so this one case waits for the GPU.
        return self.from_numpy(np.asarray(array), self.gpu_of(array))

    def to_dlpack(self, value: jax.Array) -> jax.Array:
        if len(value.devices()) == 1:
            return value
        gathered: jax.Array = jax.device_put(value, _local_device(self.gpu_of(value)))
        return gathered

    def gpu_of(self, value: jax.Array) -> int | None:
        return first_gpu(value.sharding.addressable_devices)

    def current_gpu(self) -> int | None:
        chosen: Any = jax.config.values["jax_default_device"]
        if isinstance(chosen, jax.Device):
            return first_gpu([chosen])
        return first_gpu(jax.local_devices(backend=chosen))

    def shard(self) -> tuple[int, int]:
        return jax.process_index(), jax.process_count()

    def finish(self, batch: Any) -> Any:
        register_dataclasses(batch)
        return batch


def first_gpu(devices: Iterable[Any]) -> int | None:
    """The lowest CUDA ordinal among `devices`, if there is a GPU."""
    return min((each.local_hardware_id for each in devices if each.platform == "gpu"), default=None)


def _local_device(gpu: int | None) -> Any:
    if gpu is None:
        return jax.local_devices(backend="cpu")[0]
    devices = {first_gpu([device]): device for device in jax.local_devices()}
    if gpu not in devices:
        raise ValueError(
            f"JAX has no GPU {gpu} in this process; choose one of {jax.local_devices()}"
        )
    return devices[gpu]
