"""NVIDIA's JAX iterator."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec, Sharding

from dali_adapters.core import LastBatchPolicy
from dali_adapters.core.adapter import (
    PipelineBatch,
    PipelineIterator,
    Structure,
    describe,
    get_adapter,
    map_fields,
)

from ._layout import Layout, check_sharding


class DALIGenericIterator(PipelineIterator):
    """Yields a ``{name: array}`` dict that holds the batches of all pipelines.

    Without `sharding`, several pipelines are stacked along a new first axis, as `jax.pmap` wants.

    Args:
        pipelines: A pipeline, ours or NVIDIA's, or a list of them.
        output_map: A name for each output.
        size: The samples in an epoch over all pipelines; -1 runs until the source ends.
        reader_name: The reader that gives the size and the padding, in place of `size`.
        auto_reset: Whether the end of an epoch calls `reset`.
        last_batch_padded: Whether the source pads its last batch, or runs into the next epoch.
        last_batch_policy: What becomes of a last batch that the epoch does not fill. PARTIAL
            needs a single pipeline and no `sharding`.
        prepare_first_batch: Whether the first batch is computed now.
        sharding: Joins the pipelines' batches along the first axis, and places the result.
        pmap_compatible: Whether a single pipeline gets the new first axis too.
    """

    def __init__(
        self,
        pipelines: Any,
        output_map: Sequence[str],
        size: int = -1,
        reader_name: str | None = None,
        auto_reset: str | bool | None = False,
        last_batch_padded: bool = False,
        last_batch_policy: Any = LastBatchPolicy.FILL,
        prepare_first_batch: bool = True,
        sharding: Sharding | None = None,
        pmap_compatible: bool | None = None,
    ) -> None:
        check_sharding(sharding)
        several = isinstance(pipelines, (list, tuple)) and len(pipelines) > 1
        if getattr(last_batch_policy, "name", None) == "PARTIAL" and (several or sharding):
            raise ValueError(
                "LastBatchPolicy.PARTIAL gives parts of unequal size, which cannot be stacked or "
                "sharded; use FILL or DROP"
            )
        self._layout = None if sharding is None else Layout(sharding)
        self._stacks = several or bool(pmap_compatible)
        self._devices: Sequence[Any] | None = None
        super().__init__(
            get_adapter("jax"),
            pipelines,
            output_map,
            size=size,
            reader_name=reader_name,
            auto_reset=auto_reset,
            last_batch_padded=last_batch_padded,
            last_batch_policy=last_batch_policy,
            prepare_first_batch=prepare_first_batch,
        )
        # As in NVIDIA's.
        self._output_categories = set(output_map)
        self._sharding, self._pmap_compatible = sharding, bool(pmap_compatible)

    def assemble(self, batches: list[PipelineBatch]) -> Any:
        """One dict for the step."""
        first, *others = (map_fields(_held, each) for each in super().assemble(batches))
        if self._layout or self._stacks:
            structure = Structure(first)
            fields = zip(*map(structure.leaves, (first, *others)), strict=True)
            first = structure.build(map(self._joined, structure.names, fields))
        return get_adapter("jax").finish(first)

    def _joined(self, name: str, parts: Sequence[Any]) -> Any:
        if all(isinstance(part, list) and not _holds_arrays(part) for part in parts):
            return [row for part in parts for row in part] if self._layout else list(parts)
        if any(isinstance(part, list) for part in parts) or len({p.shape for p in parts}) > 1:
            raise ValueError(
                f"{describe(name)} differs in shape between samples or pipelines, so it cannot be "
                "one array; pad it in the pipeline, and give all pipelines one batch size"
            )
        try:
            return _sharded(parts, self._layout) if self._layout else self._stacked(parts)
        except ValueError as error:
            raise ValueError(f"{describe(name)} does not suit the sharding: {error}") from error

    def _stacked(self, parts: Sequence[Any]) -> Any:
        devices = self._devices or [part.device for part in parts]
        if len(set(devices)) < len(parts):
            return jnp.stack(_together(parts))
        mesh = Mesh(np.array(devices), ("device",))
        sharding = NamedSharding(mesh, PartitionSpec("device"))  # type: ignore[no-untyped-call]
        shards = [jax.device_put(p[None], device) for p, device in zip(parts, devices, strict=True)]
        shape = (len(parts), *parts[0].shape)
        return jax.make_array_from_single_device_arrays(shape, sharding, shards)


def _held(name: str, value: Any) -> Any:
    """Commit an array on a GPU that is not the default one, or JAX would compute elsewhere."""
    if isinstance(value, list) and _holds_arrays(value):
        return [_held(name, row) for row in value]
    adapter = get_adapter("jax")
    if not isinstance(value, jax.Array) or adapter.gpu_of(value) in (None, adapter.current_gpu()):
        return value
    return jax.device_put(value, value.device)


def _holds_arrays(rows: list[Any]) -> bool:
    return any(isinstance(row, jax.Array) for row in rows)


def _sharded(parts: Sequence[Any], layout: Layout) -> Any:
    if len(parts) == len(layout.local_blocks):
        return layout.from_blocks(parts)
    return layout.from_rows(jnp.concatenate(_together(parts)))


def _together(parts: Sequence[Any]) -> list[Any]:
    device = parts[0].device
    return [part if part.device == device else jax.device_put(part, device) for part in parts]
