"""Put a pipeline's hooks on the loaders that a Lightning model makes."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Protocol

from torch.utils.data import DataLoader

from .._loader import Loader
from .._trainers import lightning
from .._trainers.dataloader import LoaderDataLoader
from .steps import Chain, Step, WorkerHalf

_STAGES = ("train", "val", "test", "predict")


class Hooks(Protocol):
    """What attaching needs of a `DataPipeline`."""

    def split_around_collate(self, collate_fn: Step | None = None) -> tuple[Step, Step]: ...
    def _hooks(self, name: str) -> list[Step]: ...
    def _settings(self, given: dict[str, Any]) -> dict[str, Step | None]: ...


def attach(pipeline: Hooks, model: Any, stage: str | Sequence[str]) -> None:
    """Wrap the model's methods, in `partial`: Lightning sees through it, and it can be pickled."""
    stages = _STAGES if stage == "all" else [stage] if isinstance(stage, str) else stage
    if not stages or any(name not in _STAGES for name in stages):
        raise ValueError(f'stage must be "all", or one or a list of {_STAGES}, not {stage!r}')
    names = [f"{name}_dataloader" for name in stages]
    # Lightning runs each stage whose method is overridden, so the others must stay as they are.
    if not (defined := [name for name in names if _defines(model, name)]):
        raise ValueError(
            f"{type(model).__name__} has no {' or '.join(names)} of its own to attach to; for a "
            "loader that you pass to the Trainer, use to_dataloader"
        )
    for name in defined:
        setattr(model, name, partial(_hooked_loaders, _own(model, name), pipeline))
    if pipeline._hooks("device_pre_collate") or pipeline._hooks("device_post_collate"):
        own = _own(model, "on_after_batch_transfer")
        model.on_after_batch_transfer = partial(_after_transfer, own, model)


def _defines(model: Any, name: str) -> bool:
    method = getattr(model, name, None)
    return bool(method) and getattr(method, "__qualname__", "") != f"DataHooks.{name}"


def _own(model: Any, name: str) -> Any:
    """The model's method, without what an earlier `attach` put around it."""
    method = getattr(model, name)
    ours = isinstance(method, partial) and method.func in (_hooked_loaders, _after_transfer)
    return method.args[0] if ours else method


def _hooked_loaders(own: Callable[[], Any], pipeline: Hooks) -> Any:
    return _hooked(own(), pipeline)


def _hooked(given: Any, pipeline: Hooks) -> Any:
    """Copies of the loaders in `given`, with the hooks. The model's own stay as they are."""
    if isinstance(given, Loader):
        if _is_from(pipeline, given.read, given.collate, given.after):
            return given
        settings: dict[str, Any] = pipeline._settings(vars(given))
        return replace(given, **settings)
    if isinstance(given, LoaderDataLoader):
        return LoaderDataLoader(_hooked(given.loader, pipeline), given.even_batches)
    if isinstance(given, DataLoader):
        return given if _is_from(pipeline, given.collate_fn) else _hooked_torch(given, pipeline)
    if isinstance(given, Mapping):
        return {key: _hooked(part, pipeline) for key, part in given.items()}
    if isinstance(given, (list, tuple)):
        return _like(given, [_hooked(part, pipeline) for part in given])
    if hasattr(given, "iterables"):  # Lightning's CombinedLoader.
        return type(given)(_hooked(given.iterables, pipeline), lightning.internal(given, "_mode"))
    raise TypeError(
        f"hooks cannot be attached to a {type(given).__name__}; let the model return a Loader or "
        "a torch DataLoader, or a list or dict of them"
    )


def _hooked_torch(loader: DataLoader[Any], pipeline: Hooks) -> DataLoader[Any]:
    per_sample = pipeline._hooks("pre_collate") or pipeline._hooks("device_pre_collate")
    if per_sample and loader.batch_sampler is None:
        raise ValueError(
            "a DataLoader with batch_size=None collates no samples, so pre_collate and "
            "device_pre_collate cannot run on it; give it a batch_size"
        )
    hooked = copy.copy(loader)
    hooked._iterator = None  # Persistent workers would go on with the old collate_fn.
    hooked.collate_fn, _ = pipeline.split_around_collate(loader.collate_fn)
    return hooked


def _is_from(pipeline: Hooks, *functions: Any) -> bool:
    return any(isinstance(each, Chain) and each.owner is pipeline for each in functions)


def _after_transfer(own: Callable[..., Any], model: Any, batch: Any, dataloader_idx: int) -> Any:
    """Run the device half of the `DataLoader` that `batch` is from. A `Loader` runs its own."""
    try:
        trainer = model.trainer
    except RuntimeError:  # It has none.
        trainer = None
    loop = trainer and lightning.internal(trainer, "_active_loop")
    combined = loop and lightning.internal(loop, "_combined_loader")
    if combined is None:  # Summaries and exports pass example inputs through here too.
        return own(batch, dataloader_idx)
    one_by_one = lightning.internal(combined, "_mode") == "sequential"
    loaders = combined.flattened[dataloader_idx] if one_by_one else combined.iterables
    return own(_finish(loaders, batch), dataloader_idx)


def _finish(loaders: Any, batch: Any) -> Any:
    """Loaders that run side by side give their batches in the containers that hold them."""
    if isinstance(loaders, Mapping):
        return {key: _finish(part, batch[key]) for key, part in loaders.items()}
    if isinstance(loaders, (list, tuple)):
        return _like(batch, list(map(_finish, loaders, batch)))
    half = getattr(loaders, "collate_fn", None)
    return half.rest(batch) if isinstance(half, WorkerHalf) and batch is not None else batch


def _like(sequence: Any, parts: list[Any]) -> Any:
    return getattr(sequence, "_make", type(sequence))(parts)
