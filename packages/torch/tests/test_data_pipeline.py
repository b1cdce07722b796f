"""`DataPipeline`'s hooks, in a `Loader`, a torch `DataLoader` and a Lightning model."""

import copy
import os
import pickle
import threading

import lightning.pytorch as pl
import numpy as np
import pytest
import torch
from lightning.pytorch.utilities import CombinedLoader
from torch.utils.data import DataLoader

from dali_adapters.core import Padded
from dali_adapters.torch import DataPipeline, Loader

pytestmark = [
    pytest.mark.filterwarnings("ignore::lightning.fabric.utilities.warnings.PossibleUserWarning"),
    pytest.mark.filterwarnings("ignore:.*LeafSpec"),
]


# Each hook appends its own digit, so a value shows which have run, in what order and how often.
class Common(DataPipeline):
    def load_data(self, data):
        return [number * 10 + 1 for number in data]

    def load_sample(self, sample):
        return sample * 10 + 2

    def pre_collate(self, sample):
        return np.array(sample * 10 + 3)

    def device_post_collate(self, batch):
        assert batch.ndim == 1
        return batch * 10 + 6


class OnHost(Common):
    def post_collate(self, batch):
        assert isinstance(batch, torch.Tensor) and batch.ndim == 1
        return batch * 10 + 4


class OnDevice(Common):
    def device_pre_collate(self, sample):
        assert isinstance(sample, torch.Tensor) and sample.ndim == 0
        return sample * 10 + 5


class Both(OnHost, OnDevice):
    pass


KINDS = pytest.mark.parametrize(("kind", "digit"), [(OnHost, 4), (OnDevice, 5)])


def lists(batches):
    return [batch.tolist() for batch in batches]


def spelt(digits, *batches):
    return [[int(f"{number}{digits}") for number in batch] for batch in batches]


def nines(samples):
    return torch.stack([torch.as_tensor(sample) for sample in samples]) * 10 + 9


@KINDS
def test_a_loader_runs_each_hook_once_and_in_order(kind, digit):
    loader = kind().to_dataloader([1, 2, 3], batch_size=2)
    assert type(loader) is Loader
    assert lists(loader) == lists(loader) == spelt(f"123{digit}6", [1, 2], [3])


@pytest.mark.parametrize(("kind", "digits"), [(OnHost, "12734869"), (OnDevice, "12738569")])
def test_the_loaders_own_stages_take_their_places_between_the_hooks(kind, digits):
    loader = kind().to_dataloader(
        [1, 2],
        batch_size=2,
        read=lambda sample: sample * 10 + 7,
        graph=lambda sample: sample * 10 + 8,
        after=lambda pair: (pair[0] * 10 + 9, pair[1]),
        with_info=True,
    )
    [(batch, info)] = loader
    assert ([batch.tolist()], info.indices.tolist()) == (spelt(digits, [1, 2]), [0, 1])


@pytest.mark.parametrize(("kind", "digits"), [(OnHost, "3946"), (OnDevice, "3596")])
def test_a_collate_fn_runs_once_on_the_side_that_collates(kind, digits):
    loader = kind().to_dataloader([1, 2], batch_size=2, collate_fn=nines)
    assert lists(loader) == spelt(f"12{digits}", [1, 2])
    worker, device = kind().split_around_collate(nines)
    assert [device(worker([1, 2])).tolist()] == spelt(digits, [1, 2])


@KINDS
def test_hooks_get_sharding_and_resume(kind, digit):
    first, second = (kind().to_dataloader(range(1, 9), batch_size=2, shard=(1, 2)) for _ in "ab")
    next(iter(first))
    second.load_state_dict(first.state_dict())
    assert lists(second) == spelt(f"123{digit}6", [7, 8])


@pytest.mark.parametrize("late", ["post_collate", "device_pre_collate"])
def test_host_hooks_run_ahead_and_device_hooks_on_the_callers_thread(late):
    threads = {}

    def hook(name):
        return lambda self, value: threads.setdefault(name, threading.current_thread()) and value

    names = "load_sample", "pre_collate", late, "device_post_collate"
    Pipeline = type("Pipeline", (DataPipeline,), {name: hook(name) for name in names})
    assert lists(Pipeline().to_dataloader(range(2), workers=1)) == [[0], [1]]
    here = {name: thread is threading.current_thread() for name, thread in threads.items()}
    assert here == {name: name.startswith("device") for name in names}


def test_with_processes_only_the_hooks_of_single_host_samples_run_in_them():
    class Pids(DataPipeline):
        def pre_collate(self, sample):
            return {"host": os.getpid()}

        def device_pre_collate(self, sample):
            return {**sample, "device": os.getpid()}

    with Pids().to_dataloader([0], processes=True, workers=1) as loader:
        [batch] = loader
    assert batch["host"].item() != batch["device"].item() == os.getpid()


def test_hooks_that_are_not_overridden_cost_nothing():
    source = range(3)
    loader = DataPipeline().to_dataloader(source)
    assert (loader.source, loader.read, loader.collate, loader.after) == (source, None, None, None)


def test_a_hook_may_be_a_static_method_or_be_set_on_the_instance():
    class Static(DataPipeline):
        pre_collate = staticmethod(abs)

    pipeline = Static()
    pipeline.device_post_collate = torch.square
    assert lists(pipeline.to_dataloader([-2, 3], batch_size=2)) == [[4, 9]]


@pytest.mark.parametrize("hook", ["post_collate", "device_pre_collate"])
@pytest.mark.parametrize("graph", [None, lambda sample: {**sample, "id": sample["id"] + 0}])
@pytest.mark.parametrize("pad", [None, {"boxes": None}])
def test_a_hook_that_changes_nothing_gives_the_loaders_usual_batch(hook, graph, pad):
    samples = [
        {"id": n, "name": f"{n}.jpg", "boxes": np.ones((n, 4)), "pair": (0.5, [n, n]), "no": None}
        for n in (1, 2)
    ]
    pipeline = type("Pipeline", (DataPipeline,), {hook: lambda self, value: value})()
    [batch] = pipeline.to_dataloader(samples, batch_size=2, graph=graph, pad=pad)
    [usual] = Loader(samples, batch_size=2, graph=graph, pad=pad)
    assert (batch.pop("name"), batch.pop("no")) == (usual.pop("name"), usual.pop("no"))
    assert type(batch["boxes"]) is type(usual["boxes"]) is (Padded if pad else list)
    torch.testing.assert_close(batch, usual, rtol=0, atol=0)


def test_device_pre_collate_may_make_samples_fit_for_stacking():
    class Flatten(DataPipeline):
        def device_pre_collate(self, sample):
            return sample.flatten()[:2].float()

    samples = [np.ones((2, 2), np.uint8), np.arange(3.0)]
    assert lists(Flatten().to_dataloader(samples, batch_size=2)) == [[[1, 1], [0, 1]]]


@pytest.mark.parametrize("graph", [None, lambda sample: {"x": sample["x"] + 0}])
def test_without_auto_collate_a_batch_is_a_list_of_samples(graph):
    samples = [{"x": np.arange(n)} for n in (1, 2)]
    [batch] = DataPipeline().to_dataloader(samples, False, batch_size=2, graph=graph)
    torch.testing.assert_close(batch, [{"x": torch.arange(1)}, {"x": torch.arange(2)}])


@pytest.mark.parametrize("auto_collate", [True, False])
def test_auto_collate_with_a_collate_fn_is_refused(auto_collate):
    with pytest.raises(ValueError, match="auto_collate and collate_fn"):
        DataPipeline().to_dataloader([1], auto_collate, collate_fn=list)


@pytest.mark.parametrize(
    "use",
    [Both.split_around_collate, lambda p: p.to_dataloader([1]), lambda p: p.attach(Model(stock))],
)
def test_post_collate_with_device_pre_collate_is_refused_by_name(use):
    with pytest.raises(ValueError, match="Both overrides both post_collate and device_pre_collate"):
        use(Both())


@KINDS
@pytest.mark.filterwarnings("ignore:.*fork")
def test_the_halves_pickle_and_serve_a_torch_data_loader_with_workers(kind, digit):
    worker, device = (pickle.loads(pickle.dumps(half)) for half in kind().split_around_collate())
    loader = DataLoader([1, 2, 3], batch_size=2, collate_fn=worker, num_workers=1)
    assert lists(map(device, loader)) == spelt(f"3{digit}6", [1, 2], [3])


def test_the_device_half_leaves_a_collated_dict_whole():
    worker, device = DataPipeline().split_around_collate()
    assert device(worker([{"x": 1}, {"x": 2}]))["x"].tolist() == [1, 2]


def stock(collate_fn=None):
    return DataLoader([1, 2], batch_size=2, collate_fn=collate_fn)


def ours():
    return Loader([1, 2], batch_size=2)


class Model(pl.LightningModule):
    """Has no `val_dataloader`."""

    def __init__(self, make):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))
        self.loaders, self.seen = make(), []

    def train_dataloader(self):
        return self.loaders

    def test_dataloader(self):
        return self.loaders

    def predict_dataloader(self):
        return self.loaders

    def training_step(self, batch):
        self.test_step(batch, 0)
        return self.weight.square()

    def test_step(self, batch, batch_idx, dataloader_idx=0):
        self.seen.append(torch.utils._pytree.tree_map(torch.Tensor.tolist, batch))

    predict_step = test_step

    def forward(self, batch):
        return batch

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


def trainer():
    quiet = {"enable_progress_bar": False, "enable_checkpointing": False, "logger": False}
    return pl.Trainer(accelerator="cpu", max_epochs=1, **quiet)


def every_stage(model):
    trainer().fit(model)
    trainer().test(model, verbose=False)
    with pytest.warns(UserWarning, match="predict returned None"):
        trainer().predict(model)
    return model.seen


@KINDS
@pytest.mark.parametrize("make", [stock, ours, lambda: ours().dataloader()])
def test_attaching_twice_applies_the_hooks_once_in_every_stage(make, kind, digit):
    pipeline, model = kind(), Model(make)
    model.example_input_array = torch.zeros(2, 2)  # The summary must not run the hooks on it.
    assert pipeline.attach(pipeline.attach(model)) is model
    assert every_stage(model) == spelt(f"3{digit}6", [1, 2]) * 3
    assert lists(model.loaders) == [[1, 2]]


@pytest.mark.parametrize("make", [stock, ours])
def test_each_stage_has_the_pipeline_last_attached_to_it_or_none(make):
    model = OnDevice().attach(OnHost().attach(Model(make), ["train", "test"]), "test")
    assert every_stage(model) == [[1346, 2346], [1356, 2356], [1, 2]]


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_of_a_model_keeps_its_hooks(clone):
    assert every_stage(clone(OnDevice().attach(Model(stock)))) == [[1356, 2356]] * 3


@pytest.mark.parametrize("with_info", [False, True])
def test_read_and_after_get_their_generators_through_the_hooks(with_info):
    class Unchanged(DataPipeline):
        load_sample = pre_collate = device_post_collate = lambda self, value: value

    settings = {
        "batch_size": 2,
        "read": lambda item, rng, /: rng.random(),
        "after": lambda batch, *, rng: [*(batch[0] if with_info else batch).tolist(), rng.random()],
        "with_info": with_info,
    }
    expected = list(Loader(range(4), **settings))
    assert list(Unchanged().to_dataloader(range(4), **settings)) == expected
    model = Unchanged().attach(Model(lambda: Loader(range(4), **settings)))
    assert list(model.train_dataloader()) == expected


def test_device_hooks_are_not_left_out_in_silence_if_lightning_renames_its_loop(monkeypatch):
    model = OnHost().attach(Model(stock))
    model.trainer = trainer()
    monkeypatch.delattr(pl.Trainer, "_active_loop")
    with pytest.raises(RuntimeError, match="this Lightning has no Trainer._active_loop"):
        model.on_after_batch_transfer(torch.ones(2), 0)


def test_a_loader_that_the_pipeline_made_gets_no_hook_again():
    pipeline = OnHost()
    model = pipeline.attach(Model(lambda: pipeline.to_dataloader([1, 2], batch_size=2)))
    assert every_stage(model) == [[112346, 212346]] * 3


@pytest.mark.parametrize("wrap", [dict, lambda loaders: CombinedLoader(loaders, "min_size")])
def test_each_of_several_loaders_keeps_its_own_collation(wrap):
    model = OnDevice().attach(Model(lambda: wrap({"a": stock(nines), "b": [stock(), ours()]})))
    trainer().fit(model)
    trainer().test(model, verbose=False)
    together = {"a": [13596, 23596], "b": [[1356, 2356]] * 2}
    apart = [together["a"], *together["b"]]
    assert model.seen == [together, *(apart if wrap is dict else [together])]


def test_device_hooks_run_after_the_transfer_and_before_the_models_own_hook():
    class Transferring(Model):
        def transfer_batch_to_device(self, batch, device, dataloader_idx):
            return batch * 10 + 7

        def on_after_batch_transfer(self, batch, dataloader_idx):
            return batch * 10 + 8

    assert every_stage(OnHost().attach(Transferring(stock))) == [[134768, 234768]] * 3


def test_a_loader_passed_to_the_trainer_is_not_the_models_own():
    model = OnDevice().attach(Model(stock))
    trainer().test(model, verbose=False)
    trainer().test(model, stock(), verbose=False)
    assert model.seen == [[1356, 2356], [1, 2]]


def test_what_cannot_be_attached_to_is_refused():
    with pytest.raises(ValueError, match="stage must be .* not 'training'"):
        OnHost().attach(Model(stock), "training")
    with pytest.raises(ValueError, match="Model has no val_dataloader of its own"):
        OnHost().attach(Model(stock), "val")
    with pytest.raises(TypeError, match="cannot be attached to a range"):
        OnHost().attach(Model(lambda: range(3))).train_dataloader()
    with pytest.raises(ValueError, match="batch_size=None"):
        OnHost().attach(Model(lambda: DataLoader([1], batch_size=None))).train_dataloader()
