"""The hand-off of a loader that has a sharding."""

from typing import Any

import jax
import numpy as np
from jax.sharding import Sharding
from numpy.typing import NDArray

from dali_adapters.core.adapter import describe, is_numeric, map_fields

from ._adapter import JaxAdapter, first_gpu
from ._dtypes import narrowed
from ._layout import Layout


class ShardedAdapter(JaxAdapter):
    """Keeps arrays where they are until the batch is whole, and then places each field.

    With `lists`, a list in a batch is a container of fields, not one field of several rows.
    """

    def __init__(self, sharding: Sharding, batch_size: int | None, *, lists: bool) -> None:
        self.layout = Layout(sharding)
        self._batch_size = batch_size
        self._lists = lists
        self._shapes: dict[tuple[type, str], tuple[int, ...]] = {}

    def from_numpy(self, array: NDArray[Any], gpu: int | None = None) -> Any:
        return narrowed(array)

    def current_gpu(self) -> int | None:
        return first_gpu(self.layout.local_devices)

    def shard(self) -> tuple[int, int]:
        if self.layout.sharding.is_fully_addressable:
            return super().shard()
        return self.layout.rank, self.layout.world

    def finish(self, batch: Any) -> Any:
        def place(name: str, field: Any) -> Any:
            if isinstance(field, list) and any(map(_is_array, field)):
                raise ValueError(
                    f"the rows of {describe(name)} differ in shape, so it cannot be sharded; "
                    f'pass pad={{"{name}": length}}'
                )
            if not _is_array(field):
                return field
            if self.layout.world > 1:
                self._check_same_everywhere(type(batch), name, field.shape)
            try:
                return self.layout.from_rows(field)
            except ValueError as error:
                remedy = (
                    'For a short batch, pass last_batch="pad" or "drop"'
                    if self._batch_size
                    else "Pass `batches` whose sizes divide among the devices, or `batch_size`"
                )
                raise ValueError(
                    f"{describe(name)} has the shape {field.shape}, which does not suit the "
                    f"sharding: {error}. {remedy}"
                ) from error

        return super().finish(map_fields(place, batch, lists=self._lists))

    def _check_same_everywhere(self, holder: type, name: str, shape: tuple[int, ...]) -> None:
        """Each process infers the global shape by itself, so none may depend on the data."""
        assert self._batch_size
        wanted = self._shapes.setdefault((holder, name), (self._batch_size, *shape[1:]))
        if shape != wanted:
            raise ValueError(
                f"{describe(name)} has the shape {shape}, but an array across processes needs "
                f'{wanted} from each of them in every step; pass last_batch="pad" or "drop", and '
                "give `pad` a fixed length for each field that varies"
            )


def _is_array(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return is_numeric(value.dtype)
    return isinstance(value, jax.Array)
