"""A `Loader` as it is, in a Lightning `Trainer` in one process."""

import dataclasses
import subprocess
import sys
from functools import partial

import lightning.pytorch as pl
import numpy as np
import pytest
import pytorch_lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.tuner import Tuner
from torch.utils.data import BatchSampler, DataLoader, DistributedSampler

from dali_adapters.core import Padded, buckets, mix
from dali_adapters.torch import DataModule, Loader
from dali_adapters.torch._trainers import lightning

pytestmark = [
    pytest.mark.filterwarnings("ignore::lightning.fabric.utilities.warnings.PossibleUserWarning"),
    pytest.mark.filterwarnings("ignore:You defined a `validation_step`"),
    pytest.mark.filterwarnings("ignore:.*LeafSpec"),
    pytest.mark.filterwarnings("ignore:Checkpoint directory"),
    pytest.mark.filterwarnings("ignore:.*ckpt_path"),
    pytest.mark.filterwarnings("ignore:Found `dataloader_iter`"),
]


class Recorder(pl.LightningModule):
    """Keeps the batches of each stage, as `(epoch, ids)` where they come with their info."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))
        self.trained, self.validations, self.tested, self.epochs = [], [], [], []

    def training_step(self, batch, batch_idx):
        self.trained.append(summary(batch))
        self.epochs.append(self.current_epoch)
        return (self.weight - 1) ** 2

    def on_validation_start(self):
        self.validations.append([])

    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        self.validations[-1].append(summary(batch))

    def test_step(self, batch, batch_idx):
        self.tested.append(batch)

    def predict_step(self, batch, batch_idx):
        return summary(batch)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


def summary(batch):
    if isinstance(batch, dict):
        return {key: summary(part) for key, part in batch.items()}
    return (batch[1].epoch, batch[0].tolist()) if isinstance(batch, tuple) else batch.tolist()


def ids(batches):
    return [index for _, batch in batches for index in batch]


def sized(count=18, batch_size=4):
    return Loader(range(count), batch_size=batch_size, shuffle=True, with_info=True)


def stream():
    return Loader(lambda: iter(range(18)), batch_size=4, shuffle=8, with_info=True)


def sampled():
    sampler = DistributedSampler(range(18), num_replicas=1, rank=0)
    return Loader(range(18), batch_size=4, sampler=sampler, with_info=True)


def bucketed():
    source = mix([range(30), range(30, 34)], [2, 1], length=18)
    return Loader(source, batches=buckets([2] * 12 + [4] * 6, max_tokens=12), with_info=True)


def batch_sampled():
    sampler = DistributedSampler(range(18), num_replicas=1, rank=0)
    return Loader(range(18), batches=BatchSampler(sampler, 4, drop_last=False), with_info=True)


def plain(make, epochs, limit=None):
    """What a loop without Lightning gets."""
    loader = make()
    return [summary(batch) for _ in range(epochs) for batch in list(loader)[:limit]]


def trainer(*callbacks, **options):
    quiet = {"enable_progress_bar": False, "enable_model_summary": False, "logger": False}
    saves = any(isinstance(callback, ModelCheckpoint) for callback in callbacks)
    return pl.Trainer(
        accelerator="cpu", callbacks=list(callbacks), enable_checkpointing=saves, **quiet, **options
    )


def fit(*loaders, callbacks=(), resume=None, model=None, **options):
    model = model or Recorder()
    trainer(*callbacks, **options).fit(model, *loaders, ckpt_path=resume)
    return model


def checkpoints(folder, when):
    options = {
        "batch": {"every_n_train_steps": 1},
        "validation": {"save_on_train_epoch_end": False},
        "epoch": {"save_on_train_epoch_end": True},
    }
    return ModelCheckpoint(folder, "{step}", save_top_k=-1, **options[when])


def saved(folder):
    return sorted((int(path.stem.removeprefix("step=")), path) for path in folder.glob("*.ckpt"))


@pytest.mark.parametrize("make", [sized, stream, sampled])
def test_fit_trains_on_whole_epochs_numbered_as_lightnings(make):
    model = fit(make(), max_epochs=3)
    assert model.trained == plain(make, 3)
    assert [epoch for epoch, _ in model.trained] == model.epochs == [0] * 5 + [1] * 5 + [2] * 5


@pytest.mark.parametrize("make", [sized, stream])
def test_validation_after_the_sanity_check_sees_every_sample(make):
    sanity, *whole = fit(sized(), make(), max_epochs=2).validations
    assert len(sanity) == 2
    assert [sorted(ids(batches)) for batches in whole] == [list(range(18))] * 2
    assert whole[0] + whole[1] == plain(make, 2)


def test_limits_cut_each_epoch_short_and_the_next_starts_afresh():
    options = {"limit_train_batches": 2, "limit_val_batches": 0.6, "num_sanity_val_steps": 0}
    model = fit(sized(), sized(), max_epochs=2, **options)
    assert model.trained == plain(sized, 2, limit=2)
    assert model.validations[0] + model.validations[1] == plain(sized, 2, limit=3)


RUNS = {
    "epochs": {"max_epochs": 3},
    "steps": {"max_steps": 13},
    "limited": {"max_epochs": 3, "limit_train_batches": 3},
    "limited steps": {"max_steps": 8, "limit_train_batches": 3},
    "limit beyond the end": {"max_epochs": 3, "limit_train_batches": 7, "val_check_interval": 5},
    "reloaded": {"max_epochs": 3, "reload_dataloaders_every_n_epochs": 1},
    "validated within": {"max_epochs": 3, "val_check_interval": 2},
}


@pytest.mark.parametrize("run", RUNS)
@pytest.mark.parametrize("make", [sized, stream])
@pytest.mark.parametrize(
    ("when", "val"),
    [("batch", None), ("batch", sized), ("validation", sized), ("epoch", None), ("epoch", sized)],
)
def test_a_run_resumed_from_any_checkpoint_trains_on_what_was_left(tmp_path, when, val, make, run):
    options = RUNS[run]
    whole = fit(DataModule(make, val), callbacks=[checkpoints(tmp_path, when)], **options)
    assert whole.trained == plain(make, 3, options.get("limit_train_batches"))[: len(whole.trained)]
    assert len(whole.trained) >= 8
    # In the first epoch, at its end with and without a limit, and in the second.
    chosen = [(step, path) for step, path in saved(tmp_path) if step in (2, 3, 5, 6)]
    assert chosen
    for step, path in chosen:
        rest = fit(DataModule(make, val), resume=path, **options)
        assert rest.trained == whole.trained[step:], f"from step {step}"
        assert rest.epochs == whole.epochs[step:], f"from step {step}"
        assert rest.weight == whole.weight


@pytest.mark.parametrize("make", [bucketed, batch_sampled])
def test_a_run_on_given_batches_resumes_from_any_step(tmp_path, make):
    whole = fit(make(), callbacks=[checkpoints(tmp_path, "batch")], max_epochs=3)
    assert whole.trained == plain(make, 3)
    for step, path in saved(tmp_path)[1:7]:
        assert fit(make(), resume=path, max_epochs=3).trained == whole.trained[step:]


@pytest.mark.parametrize("make", [sized, stream, sampled])
def test_a_run_that_max_steps_stopped_in_an_epoch_can_be_extended(tmp_path, make):
    fit(make(), callbacks=[checkpoints(tmp_path, "epoch")], max_steps=7)
    rest = fit(make(), resume=tmp_path / "step=7.ckpt", max_steps=15)
    assert rest.trained == plain(make, 3)[7:]


@pytest.mark.parametrize("make", [sized, stream])
def test_a_checkpoint_saved_after_fit_keeps_the_rest_of_its_epoch(tmp_path, make):
    first = trainer(max_steps=2)
    first.fit(Recorder(), make())
    first.save_checkpoint(tmp_path / "after.ckpt")
    assert fit(make(), resume=tmp_path / "after.ckpt", max_steps=5).trained == plain(make, 1)[2:]


@pytest.mark.parametrize("make", [sized, stream])
def test_a_batch_whose_step_failed_is_trained_on_after_the_resume(tmp_path, make):
    class Failing(Recorder):
        def training_step(self, batch, batch_idx):
            if batch_idx == 2:
                raise MemoryError
            return super().training_step(batch, batch_idx)

    rescue = pl.callbacks.OnExceptionCheckpoint(tmp_path, "rescued")
    with pytest.raises(MemoryError):
        fit(make(), model=Failing(), callbacks=[rescue, ModelCheckpoint(tmp_path)], max_epochs=2)
    rest = fit(make(), resume=tmp_path / "rescued.ckpt", max_epochs=2)
    assert rest.trained == plain(make, 2)[2:]


@pytest.mark.parametrize("batch_size", [2, 7, 17])
@pytest.mark.parametrize("step", [1, 3, 5])
def test_a_resume_at_another_batch_size_loses_nothing_and_still_validates(
    tmp_path, step, batch_size
):
    whole = fit(sized(), sized(), callbacks=[checkpoints(tmp_path, "batch")], max_epochs=2)
    resume = tmp_path / f"step={step}.ckpt"
    rest = fit(sized(batch_size=batch_size), sized(), resume=resume, max_epochs=2)
    assert ids(rest.trained) == ids(whole.trained[step:])
    assert rest.validations == whole.validations[1 if step < 5 else 2 :]


def test_a_checkpoint_without_the_loaders_state_is_reported(tmp_path):
    stock = DataLoader(range(18), batch_size=4)
    fit(stock, callbacks=[checkpoints(tmp_path, "batch")], max_epochs=1)
    with pytest.warns(UserWarning, match="holds no state for this loader"):
        fit(sized(), resume=tmp_path / "step=2.ckpt", max_epochs=1)


def test_a_shorter_loader_that_is_cycled_never_repeats_an_order_and_resumes(tmp_path):
    def make():
        return {"long": sized(), "short": sized(8)}

    whole = fit(make(), callbacks=[checkpoints(tmp_path, "batch")], max_epochs=2)
    assert [batch["long"] for batch in whole.trained] == plain(sized, 2)
    assert [batch["short"][0] for batch in whole.trained] == [0, 0, 1, 1, 2, 3, 3, 4, 4, 5]
    for step, path in saved(tmp_path)[:7]:
        assert fit(make(), resume=path, max_epochs=2).trained == whole.trained[step:]


def test_the_longest_of_several_loaders_loses_nothing_at_another_batch_size(tmp_path):
    def make(batch_size):
        return {"long": sized(18, batch_size), "short": sized(8, batch_size)}

    whole = fit(make(4), callbacks=[checkpoints(tmp_path, "batch")], max_epochs=1)
    rest = fit(make(6), resume=tmp_path / "step=2.ckpt", max_epochs=1)
    assert ids(b["long"] for b in rest.trained) == ids(b["long"] for b in whole.trained[2:])


def test_a_sampler_may_give_epochs_of_different_lengths():
    def sampler(epoch):
        yield from range([4, 2, 7][epoch])

    model = fit(Loader(range(8), batch_size=4, sampler=sampler, with_info=True), max_epochs=3)
    assert model.trained == [(0, [0, 1, 2, 3]), (1, [0, 1]), (2, [0, 1, 2, 3]), (2, [4, 5, 6])]


def test_the_trainer_of_the_pytorch_lightning_package_is_followed_too():
    class Model(pytorch_lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.zeros(()))
            self.trained, self.epochs = [], []

        training_step = Recorder.training_step
        configure_optimizers = Recorder.configure_optimizers

        def train_dataloader(self):
            return sized()

    model, quiet = Model(), {"barebones": True, "accelerator": "cpu"}
    pytorch_lightning.Trainer(max_epochs=2, reload_dataloaders_every_n_epochs=1, **quiet).fit(model)
    assert model.trained == plain(sized, 2)


def test_looking_at_the_training_data_from_a_callback_disturbs_nothing(tmp_path):
    class Look(pl.Callback):
        def on_train_start(self, trainer, *_):
            next(iter(trainer.train_dataloader))

        on_train_batch_end = on_train_start

    loader = sized()
    options = {"max_epochs": 2, "val_check_interval": 2}
    whole = fit(loader, loader, callbacks=[Look(), checkpoints(tmp_path, "batch")], **options)
    assert whole.trained == plain(sized, 2)
    rest = fit(sized(), sized(), callbacks=[Look()], resume=tmp_path / "step=3.ckpt", **options)
    assert rest.trained == whole.trained[3:]


def test_after_fit_the_loader_goes_on_with_the_next_epochs():
    loader = sized()
    fit(loader, max_epochs=2)
    assert [next(iter(loader))[1].epoch for _ in range(2)] == [2, 3]


def test_a_step_that_fetches_for_itself_saves_what_it_has_fetched(tmp_path):
    class Pairs(Recorder):
        def training_step(self, dataloader_iter):
            self.trained += [summary(next(dataloader_iter)[0]) for _ in range(2)]
            return (self.weight - 1) ** 2

    make = partial(sized, 24)
    fit(make(), model=Pairs(), callbacks=[checkpoints(tmp_path, "batch")], max_epochs=1)
    rest = fit(make(), model=Pairs(), resume=tmp_path / "step=1.ckpt", max_epochs=2)
    assert rest.trained == plain(make, 2)[2:]


def test_a_subclass_that_wraps_iteration_still_follows_the_trainer():
    class Counting(Loader):
        def __iter__(self):
            return super().__iter__()

    def make():
        return Counting(range(18), batch_size=4, shuffle=True, with_info=True)

    model = fit(DataModule(make), max_epochs=2, reload_dataloaders_every_n_epochs=1)
    assert model.trained == plain(sized, 2)


def test_overfitting_gets_the_same_batches_in_every_epoch():
    with pytest.warns(UserWarning, match="requested to overfit"):
        model = fit(sized(), max_epochs=3, overfit_batches=2)
    assert model.trained == plain(sized, 1, limit=2) * 3


@pytest.mark.filterwarnings("error:the loader cannot find")
def test_the_batch_size_finder_stops_at_the_size_of_the_source(tmp_path):
    class Tuned(Recorder):
        batch_size = 2

        def train_dataloader(self):
            return sized(32, self.batch_size)

        val_dataloader = train_dataloader

    model, tuned = Tuned(), trainer(default_root_dir=tmp_path, max_epochs=2)
    assert Tuner(tuned).scale_batch_size(model) == 32
    model.trained.clear()
    tuned.fit(model)
    assert model.trained == plain(partial(sized, 32, 32), 2)


@pytest.mark.parametrize("make", [sized, stream])
def test_its_dataloader_follows_the_trainer_as_the_loader_does(tmp_path, make):
    whole = fit(make().dataloader(), callbacks=[checkpoints(tmp_path, "batch")], max_epochs=2)
    assert whole.trained == plain(make, 2)
    rest = fit(make().dataloader(), resume=tmp_path / "step=7.ckpt", max_epochs=2)
    assert rest.trained == whole.trained[7:]
    assert trainer().predict(whole, make().dataloader()) == plain(make, 1)


@pytest.mark.parametrize("name", ["_combined_loader._mode", "epoch_loop.batch_progress.total"])
def test_a_lightning_that_lacks_what_the_loader_reads_is_refused(monkeypatch, name):
    # Lightning needs the name itself, so it is the loader that gets to ask for another.
    renamed = [each.replace(name, f"{name}_2") for each in lightning._INTERNALS]
    monkeypatch.setattr(lightning, "_INTERNALS", renamed)
    with pytest.raises(RuntimeError, match=f"this Lightning has no Trainer.fit_loop.{name}_2"):
        fit(sized(), max_epochs=1)


def test_a_lightning_whose_loops_have_moved_is_reported(monkeypatch):
    for name, module in list(sys.modules.items()):
        if name.startswith("lightning.pytorch.loops."):
            monkeypatch.setattr(module, "__name__", name.replace("loops", "stages"))
    with pytest.warns(UserWarning, match="a resumed run may lose or repeat batches"):
        assert fit(sized(), max_epochs=1).trained == plain(sized, 1)


def test_a_data_module_serves_each_stage_and_leaves_out_the_others():
    def loader(start):
        return Loader(range(start, start + 5), batch_size=3)

    model, run = Recorder(), trainer(max_epochs=1, num_sanity_val_steps=0)
    data = DataModule(loader(0), [loader(10), loader(20)], partial(loader, 30), loader(40))
    run.fit(model, data)
    run.validate(model, data, verbose=False)
    run.test(model, data, verbose=False)
    assert model.trained == [[0, 1, 2], [3, 4]]
    assert model.validations == [[[10, 11, 12], [13, 14], [20, 21, 22], [23, 24]]] * 2
    assert [batch.tolist() for batch in model.tested] == [[30, 31, 32], [33, 34]]
    assert run.predict(model, data) == [[40, 41, 42], [43, 44]]
    assert fit(DataModule(loader(0)), max_epochs=1).validations == []


@dataclasses.dataclass
class Photo:
    name: str
    label: int
    boxes: np.ndarray
    points: np.ndarray


def test_text_padding_ragged_fields_and_dataclasses_reach_the_step_intact():
    photos = [Photo(f"{n}.jpg", n, np.ones((n, 4)), np.ones(n)) for n in (1, 2, 3)]
    model = Recorder()
    trainer().test(model, Loader(photos, batch_size=3, pad={"boxes": None}), verbose=False)
    [batch] = model.tested
    assert (type(batch), type(batch.boxes)) == (Photo, Padded)
    assert (batch.name, batch.label.tolist()) == (["1.jpg", "2.jpg", "3.jpg"], [1, 2, 3])
    assert (batch.boxes.values.shape, batch.boxes.lengths.tolist()) == ((3, 3, 4), [1, 2, 3])
    assert [len(points) for points in batch.points] == [1, 2, 3]


WITHOUT_LIGHTNING = """
import sys
sys.modules["lightning"] = sys.modules["pytorch_lightning"] = None  # As if not installed.
from dali_adapters.torch import DataPipeline, Loader
print([batch.tolist() for batch in DataPipeline().to_dataloader(range(3), batch_size=2)])
try:
    from dali_adapters.torch import DataModule
except ImportError as error:
    print(error)
"""


def test_without_lightning_all_else_works_and_data_module_names_the_extra():
    output = subprocess.check_output([sys.executable, "-c", WITHOUT_LIGHTNING], text=True)
    assert output.startswith("[[0, 1], [2]]\n")
    assert 'pip install "dali-adapters[lightning]"' in output
