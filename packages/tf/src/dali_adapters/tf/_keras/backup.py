"""The Keras callback that keeps a loader's position with a model's backup."""

import inspect
import json
import os
from functools import partial
from typing import Any

import keras
import tensorflow as tf

from .._data.trail import State, Trail, trails
from .._loader import Loader

_RECORD = "position.json"
_WEIGHTS = ("even.weights.h5", "odd.weights.h5")
_REMEDY = "install keras 3.16, or upgrade dali-adapters"


class BackupAndRestore(keras.callbacks.BackupAndRestore):  # type: ignore[misc]
    """Keras's `BackupAndRestore`, which also resumes `loader` after the last batch trained on.

    Train on ``loader.dataset()``, with any transformations that keep one element for each batch.
    Without a backup, the loader starts at the epoch that has the number of Keras's first.

    Args:
        loader: The loader of the training data.
        backup_dir: A folder for this run's backup, and nothing else.
        save_freq: ``"epoch"``, or the number of steps from one backup to the next.
        delete_checkpoint: Whether the backup is deleted when training ends.
    """

    def __init__(
        self,
        loader: Loader,
        backup_dir: str | os.PathLike[str],
        save_freq: str | int = "epoch",
        *,
        delete_checkpoint: bool = True,
    ) -> None:
        if not isinstance(loader, Loader):
            raise TypeError(
                f"the first argument is a {type(loader).__name__}; pass the "
                "dali_adapters.tf.Loader whose dataset() the model trains on"
            )
        if keras.backend.backend() != "tensorflow":
            raise RuntimeError(
                f'Keras runs on "{keras.backend.backend()}", but this callback follows a tf.data '
                "iterator; set KERAS_BACKEND=tensorflow"
            )
        super().__init__(os.fspath(backup_dir), save_freq, delete_checkpoint=delete_checkpoint)
        self._loader = loader

    def on_train_begin(self, logs: Any = None) -> None:
        """Restore the backup, if there is one."""
        self._state: State | None = None
        self._resumed_epoch: int | None = None
        self._iterator = None
        self._slot = self._done_before = self._unsaved = 0
        if not self.model.built:
            raise ValueError("the model is not built; give it a keras.Input, or call it on a batch")
        if tf.io.gfile.exists(self._path(_RECORD)):
            self._restore()
        elif tf.io.gfile.exists(self._path("latest.weights.h5")):
            raise ValueError(
                f"the backup in {self.backup_dir} has no loader's position; finish that run with "
                "keras.callbacks.BackupAndRestore, or choose another folder"
            )

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        """Start counting the epoch's steps."""
        resumed, self._resumed_epoch = self._resumed_epoch, None
        if resumed not in (None, epoch):
            raise RuntimeError(
                f"the backup continues in epoch {resumed}, but Keras has begun epoch {epoch}. "
                f"Pass initial_epoch={resumed} to fit; or, if you passed none, {_REMEDY}"
            )
        self._epoch, self._step = epoch, 0
        self.model._initial_epoch = None  # Otherwise the model's next fit would start there too.
        if self._state is None:
            self._loader.set_epoch(epoch)
            self._state = self._loader.state_dict()

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        """Stand between Keras and the model's train function, for one call."""
        self._is_repeat = batch < self._done_before
        # Versions of Keras differ in the step that they report at the call's end.
        self._step = batch + self.model.steps_per_execution
        self._has_trained = False
        self.model.train_function = partial(self._train, self.model.train_function, self._fit())

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        """Save a backup if one is due."""
        if not self._has_trained:
            raise RuntimeError(
                "this Keras takes its steps without model.train_function, so the loader's "
                f"position cannot be followed; {_REMEDY}"
            )
        if self._is_repeat or self.save_freq == "epoch":
            return
        self._unsaved += self.model.steps_per_execution
        # After its last batch the loader stands in the next epoch, but Keras does not yet.
        if self._unsaved >= self.save_freq and self._state and self._state["position"]:
            self._save(self._epoch, self._step)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        """Save a backup if one is due."""
        self._done_before = 0
        if self.save_freq == "epoch" or self._unsaved >= self.save_freq:
            self._save(epoch + 1, 0)

    def on_train_end(self, logs: Any = None) -> None:
        """Leave the loader after the last batch that was trained on."""
        trails.pop(self._loader, None)
        self._iterator = None
        if self._state:
            self._loader.load_state_dict(self._state)
        super().on_train_end(logs)

    def _train(self, train_function: Any, fit: object, iterator: Any) -> Any:
        self.model.train_function, self._has_trained = train_function, True
        # If a callback raised before the step, this call is a later fit's or train_on_batch's.
        if fit is not self._fit() or inspect.isgenerator(iterator):
            return train_function(iterator)
        # Keras counts a resumed epoch from step 0, and would take its shorter length for that of
        # all later ones. So the steps before the backup pass by without training.
        if self._is_repeat:
            return {}
        assert self._state
        if iterator is not self._iterator:
            # Whatever was peeked at or prefetched since, a new iterator goes on from the last step.
            self._iterator, self._trained = iterator, 0
            self._loader.load_state_dict(self._state)
            trails[self._loader] = self._trail = Trail(self._state)
        try:
            logs = train_function(iterator)
        except (StopIteration, tf.errors.OutOfRangeError):
            self._state = self._trail.after(self._trail.delivered)
            raise
        if self._trail.delivered <= self._trained:
            raise RuntimeError(
                "the model has taken more steps than the loader gave batches "
                f"({self._trail.delivered}); train on this loader's dataset(), without cache, "
                "unbatch or rebatch"
            )
        self._trained += self.model.steps_per_execution
        self._state = self._trail.after(self._trained)
        return logs

    def _fit(self) -> object:
        """An object that each call of `fit` replaces."""
        return getattr(self.model, "history", None)

    def _save(self, epoch: int, step: int) -> None:
        """One rename replaces weights and position together, so a kill cannot part them."""
        self._slot, self._unsaved = 1 - self._slot, 0
        tf.io.gfile.makedirs(self.backup_dir)
        self.model.save_weights(self._path(_WEIGHTS[self._slot]))
        record = {
            "slot": self._slot,
            "epoch": epoch,
            "step": step,
            "loader": self._state,
            "seeds": [seed.numpy().tolist() for seed in self._seeds()],
        }
        with tf.io.gfile.GFile(partial_path := self._path(f"{_RECORD}.partial"), "w") as file:
            json.dump(record, file)
        tf.io.gfile.rename(partial_path, self._path(_RECORD), overwrite=True)

    def _restore(self) -> None:
        with tf.io.gfile.GFile(self._path(_RECORD)) as file:
            record = json.load(file)
        self._loader.load_state_dict(record["loader"])
        self._state, self._slot = record["loader"], record["slot"]
        self._done_before = record["step"]
        with self.model.distribute_strategy.scope():
            if self.model.optimizer is not None and not self.model.optimizer.built:
                self.model.optimizer.build(self.model.trainable_variables)
        self.model.load_weights(self._path(_WEIGHTS[self._slot]))
        for seed, value in zip(self._seeds(), record["seeds"], strict=True):
            seed.assign(value)
        self.model._initial_epoch = self._resumed_epoch = record["epoch"]

    def _seeds(self) -> list[Any]:
        """The states of dropout and other random layers, which are no part of the weights."""
        known = set(map(id, [*self.model.weights, *self.model.metrics_variables]))
        return [variable for variable in self.model.variables if id(variable) not in known]

    def _path(self, name: str) -> str:
        return str(tf.io.gfile.join(self.backup_dir, name))
