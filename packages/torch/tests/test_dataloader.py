"""`loader.dataset` and `loader.dataloader()`, in one process."""

import pickle
import subprocess
import sys

import pytest
import torch
from accelerate import Accelerator, ParallelismConfig, skip_first_batches
from accelerate.state import AcceleratorState, GradientState
from lightning.fabric import Fabric
from torch.utils.data import BatchSampler, DataLoader, IterableDataset, RandomSampler, Subset

from dali_adapters.core import Blocks, buckets
from dali_adapters.core._source.contract import BaseSource
from dali_adapters.torch import Loader


@pytest.fixture(autouse=True)
def forget_the_accelerator():
    yield
    AcceleratorState._reset_state(reset_partial_state=True)
    GradientState._reset_state()


class Counting(IterableDataset):
    def __iter__(self):
        return iter(range(22))


def drawn(epoch):
    return RandomSampler(range(22), generator=torch.Generator().manual_seed(epoch))


def by_fours(epoch):
    return BatchSampler(drawn(epoch), 4, drop_last=False)


KINDS = {
    "shuffled": lambda **more: Loader(range(22), batch_size=4, shuffle=True, **more),
    "sampler": lambda **more: Loader(range(22), batch_size=4, sampler=drawn, **more),
    "batches": lambda **more: Loader(range(22), batches=by_fours, **more),
    "stream": lambda **more: Loader(Counting(), batch_size=4, shuffle=8, **more),
}
EACH_KIND = pytest.mark.parametrize("make", KINDS.values(), ids=KINDS)
shuffled = KINDS["shuffled"]


def lists(batches):
    return [batch.tolist() for batch in batches]


def epochs(loader, count):
    return [lists(loader) for _ in range(count)]


def test_dataset_is_the_source_unless_a_subclass_has_its_own():
    class Own(Loader):
        def __post_init__(self):
            super().__post_init__()
            self.dataset = "imagenet"

    source = [1, 2]
    assert Loader(source, batch_size=1).dataset is source
    assert Own(source, batch_size=1).dataset == "imagenet"


@EACH_KIND
def test_it_is_a_dataloader_with_the_loaders_batches_and_state(make):
    loader, expected = make(), epochs(make(), 4)
    data = loader.dataloader()
    assert isinstance(data, DataLoader)
    assert [lists(data), lists(loader)] == expected[:2]
    head = next(iter(data)).tolist()
    assert data.state_dict() == loader.state_dict()
    resumed = make().dataloader()
    resumed.load_state_dict(data.state_dict())
    assert [[head, *lists(pickle.loads(pickle.dumps(resumed)))]] == expected[2:3]
    data.set_epoch(1)
    assert lists(data) == expected[1]
    data.sampler.set_epoch(3)
    assert lists(data) == expected[3]


def test_it_shows_what_a_training_script_asks_of_a_dataloader():
    class Named(list):
        classes = ("cat", "dog")

    data = Loader(Named(range(10)), batch_size=4, last_batch="drop").dataloader()
    assert (len(data), data.batch_size, data.drop_last) == (2, 4, True)
    assert repr(data).startswith("<DataLoader of <Loader: 2 batches from <Named of 10>")
    assert (len(data.dataset), data.dataset[3], data.dataset.classes) == (10, 3, Named.classes)
    assert lists(DataLoader(Subset(data.dataset, [5, 2]), batch_size=2)) == [[5, 2]]
    with pytest.raises(TypeError, match="even_batches must be"):
        shuffled().dataloader(even_batches="yes")


def test_a_subclass_that_wraps_iteration_is_followed():
    class Doubling(Loader):
        def __iter__(self):
            return (2 * batch for batch in super().__iter__())

    data = Accelerator(cpu=True).prepare(Doubling(range(4), batch_size=2).dataloader())
    assert lists(data) + lists(skip_first_batches(data, 1)) == [[0, 2], [4, 6], [4, 6]]


@EACH_KIND
@pytest.mark.parametrize("skip", [0, 1])
def test_accumulation_steps_at_the_epochs_end_too(make, skip):
    accelerator = Accelerator(cpu=True, gradient_accumulation_steps=4)
    model, data = accelerator.prepare(torch.nn.Linear(1, 1), make().dataloader())
    for _ in range(2):
        steps = []
        for number, _ in enumerate(skip_first_batches(data, skip) if skip else data, 1):
            with accelerator.accumulate(model):
                steps += [number] * accelerator.sync_gradients
        assert steps == [4, 6 - skip]


def test_a_loop_that_is_left_early_is_no_longer_accelerates_active_one():
    accelerator = Accelerator(cpu=True)
    for _ in accelerator.prepare(Loader(range(3), batch_size=4).dataloader()):
        assert len(accelerator.gather_for_metrics(torch.arange(4))) == 3
        break
    assert len(accelerator.gather_for_metrics(torch.arange(4))) == 4


def test_batches_go_to_accelerates_device(monkeypatch):
    monkeypatch.setenv("ACCELERATE_TORCH_DEVICE", "meta")
    data = Accelerator(cpu=True).prepare(shuffled(device="cpu").dataloader())
    assert {batch.device.type for batch in data} == {"meta"}


@EACH_KIND
@pytest.mark.parametrize("skip", [0, 2, 5, 6])
@pytest.mark.parametrize("prepared", [True, False])
def test_skipped_batches_are_not_read_and_the_next_epoch_follows(make, skip, prepared):
    reads, expected = [], epochs(make(), 3)
    data = make(read=lambda index: reads.append(index) or index).dataloader()
    data = Accelerator(cpu=True).prepare(data) if prepared else data
    data.set_epoch(1)
    generator = torch.get_rng_state()
    assert lists(skip_first_batches(data, skip)) == expected[1][skip:]
    assert sorted(reads) == sorted(index for batch in expected[1][skip:] for index in batch)
    assert torch.equal(generator, torch.get_rng_state())
    assert lists(data) == expected[2]


@pytest.mark.parametrize("shuffle", [False, Blocks(2, 4)])
def test_skipped_batches_are_not_fetched_from_a_store_either(shuffle):
    fetched = []

    class Remote(BaseSource):
        fetches_ahead = True

        def __len__(self):
            return 22

        def __getitem__(self, index):
            return index

        def fetch_ahead(self, indices):
            fetched.extend(indices.tolist())
            return [None] * len(indices)

    rest = lists(
        skip_first_batches(Loader(Remote(), batch_size=4, shuffle=shuffle).dataloader(), 4)
    )
    assert rest == lists(Loader(range(22), batch_size=4, shuffle=shuffle))[4:]
    assert len(fetched) <= 7
    assert set(fetched) >= {index for batch in rest for index in batch}


@pytest.mark.parametrize("rank", [0, 1])
def test_buckets_keep_their_batches_under_accelerate(rank):
    def make():
        batches = buckets([1 + index % 7 for index in range(60)], max_tokens=20)
        return Loader(range(60), batches=batches, shard=(rank, 2))

    data = Accelerator(cpu=True).prepare(make().dataloader())
    assert [lists(data), lists(skip_first_batches(data, 3))] == [
        epoch[skip:] for epoch, skip in zip(epochs(make(), 2), (0, 3), strict=True)
    ]


def test_skipping_to_where_a_loaded_state_stands_skips_once_and_elsewhere_is_refused():
    loader, [expected] = shuffled(), epochs(shuffled(), 1)
    batches = iter(loader)
    next(batches), next(batches)
    data = shuffled().dataloader()
    data.load_state_dict(loader.state_dict())
    with pytest.raises(ValueError, match="position 8, which is not where skipping"):
        list(skip_first_batches(data, 3))
    assert lists(skip_first_batches(data, 2)) == expected[2:]


def test_skipping_past_the_end_of_a_stream_is_refused_and_leaves_the_loader_as_it_was():
    data = KINDS["stream"]().dataloader()
    with pytest.raises(ValueError, match="7 batches are to be skipped, but epoch 0 has fewer"):
        list(skip_first_batches(data, 7))
    assert lists(data) == lists(KINDS["stream"]())


def test_an_accelerate_that_wraps_it_all_the_same_is_refused():
    data = shuffled().dataloader()
    data._is_accelerate_prepared = False
    with pytest.raises(RuntimeError, match="this Accelerate is not supported"):
        list(Accelerator(cpu=True).prepare(data))


@pytest.mark.parametrize("name", ["_add_dataloader", "_remove_dataloader"])
def test_an_accelerate_without_a_private_name_is_refused(monkeypatch, name):
    monkeypatch.delattr(GradientState, name)
    with pytest.raises(RuntimeError, match=f"this Accelerate has no GradientState.{name}"):
        next(iter(Accelerator(cpu=True).prepare(shuffled().dataloader())))


def test_tensor_parallelism_needs_the_data_parallel_shard():
    Accelerator(cpu=True).state.parallelism_config = ParallelismConfig(tp_size=2)
    with pytest.raises(ValueError, match="data-parallel group"):
        list(shuffled().dataloader())
    assert lists(shuffled(shard=(0, 1)).dataloader()) == lists(shuffled())


@EACH_KIND
def test_fabric_saves_and_loads_it(make, tmp_path):
    fabric, expected = Fabric(accelerator="cpu", devices=1), epochs(make(), 3)
    data = fabric.setup_dataloaders(make().dataloader())
    first, head = lists(data), next(iter(data)).tolist()
    fabric.save(tmp_path / "run.ckpt", {"data": data})
    resumed = fabric.setup_dataloaders(make().dataloader())
    fabric.load(tmp_path / "run.ckpt", {"data": resumed})
    assert resumed.state_dict() == data.state_dict()
    assert [first, [head, *lists(resumed)], lists(resumed)] == expected


def test_it_needs_none_of_those_libraries():
    program = """
import sys
sys.modules.update(dict.fromkeys(["accelerate", "lightning", "transformers"]))
from dali_adapters.torch import Loader
assert [x.tolist() for x in Loader(range(3), batch_size=2).dataloader()] == [[0, 1], [2]]
"""
    subprocess.run([sys.executable, "-c", program], check=True)
