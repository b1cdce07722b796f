import re
import runpy
import sys
from contextlib import nullcontext
from pathlib import Path

import keras
import numpy as np
import pytest

from dali_adapters import core
from dali_adapters.tf import BackupAndRestore, Loader

QUIET = {"verbose": 0, "shuffle": False}


def order(epochs, count, stream=False, **options):
    source = (lambda: iter(range(count))) if stream else range(count)
    loader = core.Loader(source, batch_size=4, **options)
    return [batch.tolist() for _ in range(epochs) for batch in loader]


def test_fit_evaluate_and_predict_take_whole_epochs_in_order(recording_model, pairs):
    model, trained, evaluated = recording_model()
    dataset = Loader(pairs(10), batch_size=4, shuffle=True).dataset().prefetch(2)
    validation = Loader(pairs(6), batch_size=4).dataset()
    model.fit(dataset, validation_data=validation, epochs=3, **QUIET)
    assert trained == order(3, 10, shuffle=True)
    x, y = map(np.stack, zip(*pairs(6), strict=True))
    loss = model.evaluate(validation, verbose=0)
    assert evaluated == order(4, 6)
    predicted = model.predict(validation, verbose=0)
    np.testing.assert_allclose(predicted, model(x), rtol=1e-5)
    assert loss == pytest.approx(np.mean((predicted - y) ** 2), rel=1e-5)


def test_a_one_shot_stream_is_trained_on_whole(recording_model, pairs):
    model, trained, _ = recording_model()
    model.fit(Loader(iter(pairs(10)), batch_size=4).dataset(), **QUIET)
    assert trained == order(1, 10)


class Crash(Exception):
    pass


class CrashAfter(keras.callbacks.Callback):
    def __init__(self, calls):
        super().__init__()
        self.left = calls

    def on_train_batch_end(self, batch, logs=None):
        self.left -= bool(logs)
        if not self.left:
            raise Crash


# 18 samples are 5 steps. `crashes` holds the steps that each run trains, and how many batches
# the backup then covers.
RESUMES = {
    "at an epoch's end": {"save_freq": "epoch", "crashes": [(7, 5)]},
    "twice in mid-epoch": {"save_freq": 2, "crashes": [(7, 6), (3, 8)], "dropout": 0.5},
    "after an epoch's last step": {"save_freq": 5, "crashes": [(6, 5)], "stream": True},
    "in a stream": {"save_freq": 3, "crashes": [(4, 3)], "stream": True},
    "with steps_per_epoch": {"save_freq": 2, "crashes": [(7, 6)], "steps": 4},
    "with steps_per_execution": {"save_freq": 2, "crashes": [(7, 7)], "together": 2},
    "under a strategy": {"save_freq": 2, "crashes": [(7, 6)], "replicas": 2},
}


@pytest.mark.parametrize("case", RESUMES.values(), ids=RESUMES)
def test_a_resumed_fit_is_the_unbroken_one(case, recording_model, pairs, mirrored, tmp_path):
    shuffle, replicas = 6 if "stream" in case else True, case.get("replicas", 1)

    def fit(seed, crash_after=None):
        with mirrored.scope() if replicas > 1 else nullcontext():
            model, trained, _ = recording_model(
                seed, case.get("dropout"), steps_per_execution=case.get("together", 1)
            )
        source = (lambda: iter(pairs(18))) if "stream" in case else pairs(18)
        loader = Loader(source, batch_size=4, shuffle=shuffle)
        dataset = loader.dataset().repeat(-1 if "steps" in case else 1).prefetch(3)
        callbacks = [BackupAndRestore(loader, tmp_path / "backup", case["save_freq"])]

        def crash(batch, logs=None):
            if crash_after and len(trained) >= crash_after * replicas:
                raise Crash

        callbacks.append(keras.callbacks.LambdaCallback(on_train_batch_end=crash))
        with pytest.raises(Crash) if crash_after else nullcontext():
            steps = case.get("steps")
            model.fit(dataset, epochs=3, steps_per_epoch=steps, callbacks=callbacks, **QUIET)
        return model, by_step(trained)

    def by_step(batches):
        return [
            sorted(np.concatenate(batches[i : i + replicas]))
            for i in range(0, len(batches), replicas)
        ]

    unbroken, expected = fit(seed=0)
    planned = order(3, 18, "stream" in case, shuffle=shuffle)[: 3 * case.get("steps", 5)]
    assert expected == list(map(sorted, planned))
    seen = []
    for run, (steps, covered) in enumerate(case["crashes"]):
        seen = (seen + fit(seed=run, crash_after=steps)[1])[:covered]
    resumed, rest = fit(seed=9)
    assert seen + rest == expected
    for found, wanted in zip(resumed.get_weights(), unbroken.get_weights(), strict=True):
        np.testing.assert_array_equal(found, wanted)
    assert not (tmp_path / "backup").exists()


def test_a_kill_while_saving_leaves_the_backup_before(recording_model, pairs, tmp_path):
    def fit(model):
        loader = Loader(pairs(18), batch_size=4)
        model.fit(loader.dataset(), callbacks=[BackupAndRestore(loader, tmp_path, 2)], **QUIET)

    model, trained, _ = recording_model()
    save_weights = model.save_weights

    def killed_the_second_time(path):
        if len(trained) > 2:
            Path(path).write_bytes(b"half a file")
            raise Crash
        save_weights(path)

    model.save_weights = killed_the_second_time
    with pytest.raises(Crash):
        fit(model)
    model, rest, _ = recording_model()
    fit(model)
    assert rest == order(1, 18)[2:]


def test_the_same_model_and_callback_resume_after_an_interrupt(recording_model, pairs, tmp_path):
    def interrupt(batch, logs=None):
        if batch == 3:
            raise KeyboardInterrupt

    model, trained, _ = recording_model()
    loader = Loader(pairs(18), batch_size=4)
    dataset, backup = loader.dataset().prefetch(2), BackupAndRestore(loader, tmp_path, 1)
    interrupting = keras.callbacks.LambdaCallback(on_train_batch_begin=interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.fit(dataset, callbacks=[backup, interrupting], **QUIET)
    model.fit(dataset, callbacks=[backup], **QUIET)
    assert trained == order(1, 18)


def test_validating_on_the_training_dataset_shifts_no_epoch(recording_model, pairs, tmp_path):
    model, trained, _ = recording_model()
    loader = Loader(pairs(10), batch_size=4, shuffle=True)
    dataset, backup = loader.dataset(), BackupAndRestore(loader, tmp_path)
    model.fit(dataset, validation_data=dataset, epochs=2, callbacks=[backup], **QUIET)
    assert trained == order(2, 10, shuffle=True)
    assert (loader.state_dict()["epoch"], loader.state_dict()["position"]) == (2, 0)


def test_a_backup_that_could_not_resume_exactly_is_refused(recording_model, pairs, tmp_path):
    model, _, _ = recording_model()
    loader, other = Loader(pairs(10), batch_size=4), Loader(pairs(10), batch_size=4)
    with pytest.raises(TypeError, match="pass the dali_adapters.tf.Loader"):
        BackupAndRestore(loader.dataset(), tmp_path)
    with pytest.raises(RuntimeError, match="train on this loader's dataset"):
        model.fit(other.dataset(), callbacks=[BackupAndRestore(loader, tmp_path)], **QUIET)

    stealing = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda *_, **__: next(iter(loader))
    )
    with pytest.raises(RuntimeError, match="give other loops their own loader"):
        callbacks = [BackupAndRestore(loader, tmp_path), stealing]
        model.fit(loader.dataset(), callbacks=callbacks, **QUIET)

    stock = keras.callbacks.BackupAndRestore(tmp_path, delete_checkpoint=False)
    model.fit(loader.dataset(), callbacks=[stock], **QUIET)
    with pytest.raises(ValueError, match="has no loader's position"):
        model.fit(loader.dataset(), callbacks=[BackupAndRestore(loader, tmp_path)], **QUIET)


def test_a_keras_without_its_private_epoch_is_refused_unless_fit_is_told(
    recording_model, pairs, tmp_path, monkeypatch
):
    def fit(*callbacks, **options):
        model, trained, _ = recording_model()
        loader = Loader(pairs(10), batch_size=4, shuffle=True)
        callbacks = [BackupAndRestore(loader, tmp_path), *callbacks]
        model.fit(loader.dataset(), epochs=2, callbacks=callbacks, **options, **QUIET)
        return trained

    with pytest.raises(Crash):
        fit(CrashAfter(4))
    unheeded = property(lambda model: None, lambda model, epoch: None)
    monkeypatch.setattr(keras.Model, "_initial_epoch", unheeded, raising=False)
    with pytest.raises(RuntimeError, match="continues in epoch 1, but Keras has begun epoch 0"):
        fit()
    assert fit(initial_epoch=1) == order(2, 10, shuffle=True)[3:]


def test_a_keras_that_steps_past_the_callback_is_refused(recording_model, pairs, tmp_path):
    model, _, _ = recording_model()
    model.make_train_function()
    own, loader = model.train_function, Loader(pairs(10), batch_size=4)
    bypass = keras.callbacks.LambdaCallback(
        on_train_batch_begin=lambda *_, **__: setattr(model, "train_function", own)
    )
    with pytest.raises(RuntimeError, match="without model.train_function"):
        model.fit(loader.dataset(), callbacks=[BackupAndRestore(loader, tmp_path), bypass], **QUIET)


def test_the_example_learns(monkeypatch, capsys, tmp_path):
    examples = Path(__file__).parents[3] / "examples"
    monkeypatch.syspath_prepend(examples)
    monkeypatch.setattr(sys, "argv", ["train_keras.py", "--epochs", "5", "--backup", str(tmp_path)])
    runpy.run_path(str(examples / "train_keras.py"), run_name="__main__")
    # Guessing among the four classes gets 25%.
    assert float(re.search(r"^accuracy (.*)%$", capsys.readouterr().out, re.MULTILINE)[1]) > 80
