"""Keep a loader in step with the Lightning `Trainer` that calls it. Lightning is not imported.

What Lightning tells a loader is not enough. It announces an epoch only after it has made the
iterator, and from a stream has by then fetched a batch; it loads no state from a checkpoint taken
at an epoch's end; and it ends a resumed epoch by its own count of batches. Its counters say all
that is missing, but it passes no reference to them, so they are found on the call stack.
For any other caller, each function here is the base loader's method.
"""

import copy
import inspect
import math
import warnings
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from operator import attrgetter
from types import FrameType
from typing import Any, NamedTuple

from dali_adapters.core.adapter import BaseLoader

_LIGHTNING = ("lightning.", "lightning_fabric.", "pytorch_lightning.")
_REMEDY = "install lightning 2.6, or upgrade dali-adapters"

# What this module reads of a trainer's `fit_loop`. None of it is Lightning's public API.
_INTERNALS = (
    "_combined_loader._mode",
    "_combined_loader.limits",
    "epoch_loop.batch_progress.current.increment_by",
    "epoch_loop.batch_progress.is_last_batch",
    "epoch_loop.batch_progress.total.processed",
    "epoch_loop.restarted_on_train_batch_end",
    "epoch_progress.current.processed",
    "max_batches",
    "restarting",
)


@dataclass
class _Training:
    """What a loader remembers while it is a trainer's training loader."""

    loaded: dict[str, Any] | None = None
    """A checkpoint's state, until the first batch is asked for."""

    recent: deque[tuple[int, dict[str, Any]]] = field(default_factory=lambda: deque(maxlen=3))
    """The last states, each with the trainer's total of batches at which it becomes true."""

    trainer: Callable[[], Any] = lambda: None
    """A weak reference, as the trainer holds the loader."""

    def is_running(self) -> bool:
        trainer = self.trainer()
        return bool(trainer and trainer.state.status == "running" and trainer.state.fn == "fit")


_trainings: "weakref.WeakKeyDictionary[BaseLoader, _Training]" = weakref.WeakKeyDictionary()


class _Call(NamedTuple):
    trainer: Any
    cycling: bool
    """Whether the loader has run out within an epoch, which a longer one beside it carries on."""


def iterate(loader: BaseLoader) -> Iterator[Any]:
    """An iterator for the caller. A trainer's gives the epoch that the trainer is in."""
    call = _lightning_call(loader)
    if call and call.trainer.training:
        return _train(loader, _trainings.setdefault(loader, _Training()), *call)
    training = _trainings.get(loader)
    if training and training.is_running() and not isinstance(loader.source, Iterator):
        # A look at the training data from a callback must not move the state that gets saved.
        loader, state = copy.copy(loader), BaseLoader.state_dict(loader)
        if state["position"]:  # The copy would go on within this epoch.
            loader.set_epoch(state["epoch"] + 1)
    if call and call.trainer.state.fn == "fit":
        # Otherwise the number would count validations, which a resumed run has had fewer of.
        loader.set_epoch(call.trainer.current_epoch)
    return BaseLoader.__iter__(loader)


def save(loader: BaseLoader) -> dict[str, Any]:
    """The loader's state. A trainer's leaves out what it has fetched, but not trained on."""
    call, training = _lightning_call(loader), _trainings.get(loader)
    if call and training:
        trained = call.trainer.fit_loop.epoch_loop.batch_progress.total.processed
        if state := training.loaded or dict(training.recent).get(trained):
            return dict(state)
    return BaseLoader.state_dict(loader)


def load(loader: BaseLoader, state: Mapping[str, Any]) -> None:
    """Load `state`. For a trainer, also fit its count of batches to what is left of the epoch."""
    BaseLoader.load_state_dict(loader, state)
    if not (call := _lightning_call(loader)):
        return
    _check(call.trainer)
    _trainings[loader] = _Training(loaded=dict(state))
    fit = call.trainer.fit_loop
    batches = fit.epoch_loop.batch_progress
    steps, combined = length(loader), fit._combined_loader
    epoch_steps = (min if combined._mode == "min_size" else max)(combined.limits)
    # With another batch size or number of ranks, the saved count would end the epoch too soon.
    if steps == epoch_steps != math.inf:
        if state["position"]:
            batches.current.increment_by(steps - loader.remaining() - batches.current.processed)
        elif batches.is_last_batch:
            batches.current.increment_by(steps - batches.current.processed)


def is_overfitting(loader: BaseLoader) -> bool:
    """Whether the caller is the loop of a trainer with `overfit_batches`."""
    call = _lightning_call(loader, needs_loop=False)
    return bool(call and call.trainer.overfit_batches)


def is_lightnings(frame: FrameType) -> bool:
    """Whether `frame` runs code of Lightning or Fabric."""
    return str(frame.f_globals.get("__name__")).startswith(_LIGHTNING)


def internal(owner: object, name: str) -> Any:
    """An attribute that Lightning does not promise to keep."""
    try:
        return attrgetter(name)(owner)
    except AttributeError as error:
        raise RuntimeError(
            f"this Lightning has no {type(owner).__name__}.{name}, which dali-adapters needs to "
            f"follow the Trainer; {_REMEDY}"
        ) from error


def _check(trainer: Any) -> None:
    for name in _INTERNALS:
        internal(trainer, f"fit_loop.{name}")


def _train(loader: BaseLoader, training: _Training, trainer: Any, cycling: bool) -> Iterator[Any]:
    """Being a generator, this reads the counters as late as it can: at the first fetch."""
    _check(trainer)
    fit = trainer.fit_loop
    if not cycling and not _seek(loader, training, trainer):
        return
    # A `training_step` that takes `dataloader_iter` fetches for itself, any number at a time.
    step = inspect.signature(trainer.lightning_module.training_step)
    one_for_each_step = "dataloader_iter" not in step.parameters
    total = fit.epoch_loop.batch_progress.total.processed
    if cycling and training.recent:
        total = training.recent[-1][0]
    training.recent.append((total, BaseLoader.state_dict(loader)))
    training.trainer = weakref.ref(trainer)
    for count, batch in enumerate(BaseLoader.__iter__(loader), total + 1):
        training.recent.append((count, BaseLoader.state_dict(loader)))
        if not one_for_each_step:
            training.recent.clear()
        yield batch


def _seek(loader: BaseLoader, training: _Training, trainer: Any) -> bool:
    """Move the loader to where the trainer stands. False if nothing is left of its epoch."""
    fit = trainer.fit_loop
    batches = fit.epoch_loop.batch_progress
    passes = _passes(loader, fit)
    epoch = 0 if trainer.overfit_batches else _coming_epoch(trainer) * passes
    state, training.loaded = training.loaded, None
    training.recent.clear()
    if state:
        BaseLoader.load_state_dict(loader, state)
    if state and batches.current.ready:
        if state["epoch"] >= epoch + passes or batches.current.ready >= fit.max_batches:
            return False
        epoch = state["epoch"]
    elif fit.restarting and batches.current.ready and not batches.is_last_batch:
        warnings.warn(
            "the checkpoint was taken within an epoch but holds no state for this loader, so the "
            "epoch starts again from its first sample",
            stacklevel=1,
        )
    loader.set_epoch(epoch)
    if set_epoch := getattr(loader.sampler, "set_epoch", None):
        set_epoch(epoch)  # Lightning has called it too, with a number that can be one ahead.
    return True


def _passes(loader: BaseLoader, fit: Any) -> int:
    """How often a longer loader makes this one start in an epoch. Each pass gets its own number."""
    combined = fit._combined_loader
    cycled = combined._mode == "max_size_cycle" and len(combined.flattened) > 1
    ratio = fit.max_batches / max(length(loader), 1)
    return max(1, math.ceil(ratio)) if cycled and math.isfinite(ratio) else 1


def _coming_epoch(trainer: Any) -> int:
    """What `current_epoch` is at the next batch. A stream is fetched from before it is settled."""
    fit = trainer.fit_loop
    epochs, batches = fit.epoch_progress.current, fit.epoch_loop.batch_progress
    epoch: int = epochs.processed if trainer.max_steps == -1 else epochs.completed
    saved_on_last_batch = (
        batches.is_last_batch and batches.current.completed < batches.current.processed
    )
    settled = not fit.restarting or fit.epoch_loop.restarted_on_train_batch_end
    return epoch + 1 if saved_on_last_batch and not settled else epoch


def _lightning_call(loader: BaseLoader, *, needs_loop: bool = True) -> _Call | None:
    """The trainer whose loop calls a method of `loader`, with no one else's code in between."""
    frame, cycling, is_in_trainer = inspect.currentframe(), False, False
    while frame := frame and frame.f_back:
        module = frame.f_globals.get("__name__", "")
        if is_lightnings(frame):
            cycling |= frame.f_code.co_name == "__next__"
            loop = frame.f_locals.get("self") if ".loops." in module else None
            if trainer := getattr(loop, "trainer", None):
                return _Call(trainer, cycling)
            is_in_trainer |= frame.f_code.co_name == "fit"
        elif module.rpartition(".")[0] != __package__ and not _is_method_of(loader, frame.f_code):
            break
    if is_in_trainer and needs_loop:
        warnings.warn(
            "the loader cannot find the loop of this Lightning's Trainer, so a resumed run may "
            f"lose or repeat batches; {_REMEDY}",
            stacklevel=1,
        )
    return None


def _is_method_of(loader: BaseLoader, code: Any) -> bool:
    methods = (vars(kind).get(code.co_name) for kind in type(loader).__mro__)
    functions = (getattr(method, "fget", method) for method in methods)
    return any(getattr(function, "__code__", None) is code for function in functions)


def length(loader: BaseLoader) -> float:
    """The loader's, or infinity if it has none."""
    try:
        return len(loader)
    except TypeError:
        return math.inf
