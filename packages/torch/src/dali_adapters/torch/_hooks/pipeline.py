"""The hooks, and where each of them runs."""

from collections.abc import Sequence
from functools import partial
from typing import Any, TypeVar

from torch.utils.data import default_collate

from dali_adapters.core.adapter import rng_caller

from .._loader import Loader
from . import attachment, steps
from .steps import Chain, RandomChain, Step, WorkerHalf

_Model = TypeVar("_Model")


class DataPipeline:
    """Hooks on the way from data to a batch on the device. Override the ones that you need.

    They run in the order in which they are defined here. The first four run ahead, on the host.
    The device hooks run on the caller's thread once the batch is on the device, never in a worker.
    """

    def load_data(self, data: Any) -> Any:
        """Turn what `to_dataloader` is given into a source of items. Runs once."""
        return data

    def load_sample(self, sample: Any) -> Any:
        """Turn an item of the source into a sample."""
        return sample

    def pre_collate(self, sample: Any) -> Any:
        """Transform a sample on the host."""
        return sample

    def post_collate(self, batch: Any) -> Any:
        """Transform a batch on the host. Excludes `device_pre_collate`."""
        return batch

    def device_pre_collate(self, sample: Any) -> Any:
        """Transform a sample on the device, where collation then happens as well."""
        return sample

    def device_post_collate(self, batch: Any) -> Any:
        """Transform a batch on the device."""
        return batch

    def split_around_collate(self, collate_fn: Step | None = None) -> tuple[Step, Step]:
        """The hooks from `pre_collate` on, in two halves, for a torch `DataLoader`.

        The first is its `collate_fn`. Call the second on each batch after moving that to the
        device. Between them they collate once, with `collate_fn` or torch's default.
        """
        collate = collate_fn or default_collate
        host = self._for_each("pre_collate")
        device = self._hooks("device_post_collate")
        if self._collates_on_device():
            host += [steps.as_tensors]
            device = [*self._for_each("device_pre_collate"), collate, *device]
        else:
            host += [collate, *self._hooks("post_collate")]
        rest = Chain(self, device)
        return WorkerHalf(self, host, rest), rest

    def to_dataloader(self, data: Any, auto_collate: bool | None = None, **kwargs: Any) -> Loader:
        """A `Loader` of `data` that runs all of the hooks.

        `kwargs` are the loader's, with a `batch_size` of 1 by default. A `collate_fn` replaces its
        collation; with ``auto_collate=False`` there is none, and a batch is a list of samples.
        """
        collate_fn, collate = kwargs.pop("collate_fn", None), kwargs.get("collate")
        choices = {"auto_collate": auto_collate, "collate_fn": collate_fn, "collate": collate}
        if len(given := [name for name, value in choices.items() if value is not None]) > 1:
            raise ValueError(f"{' and '.join(given)} each choose the collation; pass only one")
        unbatched = auto_collate is not None and not auto_collate
        kwargs["collate"] = steps.as_tensors if unbatched else collate_fn or collate
        kwargs["read"] = self._chain(*self._hooks("load_sample"), kwargs.get("read"))
        settings = {"batch_size": 1, **kwargs, **self._settings(kwargs)}
        return Loader(self.load_data(data), **settings)

    def attach(self, model: _Model, stage: str | Sequence[str] = "all") -> _Model:
        """Apply the hooks from `pre_collate` on to a `LightningModule`'s own loaders.

        `stage` is ``"train"``, ``"val"``, ``"test"``, ``"predict"``, a list of them, or ``"all"``.
        A stage has one pipeline: attaching another, or this one again, replaces it.
        """
        self._collates_on_device()
        attachment.attach(self, model, stage)
        return model

    def _settings(self, given: dict[str, Any]) -> dict[str, Step | None]:
        """A loader's `read`, `collate` and `after`, with the hooks from `pre_collate` on added."""
        collate, host = given.get("collate"), self._hooks("post_collate")
        device = self._hooks("device_post_collate")
        unbatched = collate is steps.as_tensors
        if self._collates_on_device() or (unbatched and not host):
            late = [] if unbatched else [collate or steps.collate_on_device]
            # These two work on whole batches, which must then be taken apart again.
            batched = given.get("graph") or given.get("pad")
            apart = [steps.uncollate] if batched else []
            device = [*apart, *self._for_each("device_pre_collate"), *late, *device]
            collate = None if batched else list
        elif host:
            collate = self._chain(collate or steps.collate_on_host, *host)
        after = self._chain(*device)
        if after and given.get("with_info"):
            after = self._chain(partial(steps.beside_info, after))
        return {
            "read": self._chain(given.get("read"), *self._hooks("pre_collate")),
            "collate": collate,
            "after": self._chain(after, given.get("after")),
        }

    def _collates_on_device(self) -> bool:
        on_device = bool(self._hooks("device_pre_collate"))
        if on_device and self._hooks("post_collate"):
            raise ValueError(
                f"{type(self).__name__} overrides both post_collate and device_pre_collate, but "
                "samples are collated once: on the host before post_collate, or on the device "
                "after device_pre_collate. Move the work of post_collate to device_post_collate"
            )
        return on_device

    def _hooks(self, name: str) -> list[Step]:
        """The hook called `name` if it is overridden, or nothing."""
        hook = getattr(self, name)
        return [] if getattr(hook, "__func__", None) is getattr(DataPipeline, name) else [hook]

    def _for_each(self, name: str) -> list[Step]:
        return [partial(steps.each, hook) for hook in self._hooks(name)]

    def _chain(self, *parts: Step | None) -> Step | None:
        present = [part for part in parts if part is not None]
        kind = RandomChain if any(map(rng_caller, present)) else Chain
        return kind(self, present) if present else None
