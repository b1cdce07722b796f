"""What `Loader` promises about torch's own types."""

import contextlib
import copy
import pickle
import random
import threading
from typing import NamedTuple

import numpy as np
import pytest
import torch
from nvidia.dali import fn, types
from torch.utils.data import Dataset, IterableDataset, TensorDataset, WeightedRandomSampler

from dali_adapters.core import Padded, columns
from dali_adapters.torch import Loader
from dali_adapters.torch._adapter import TorchAdapter

pytestmark = pytest.mark.filterwarnings("error")

GRID = torch.arange(6.0).reshape(2, 3)
TENSORS = {
    "plain": GRID,
    "requires_grad": GRID.clone().requires_grad_(),
    "part of a graph": GRID.clone().requires_grad_() * 2,
    "transposed": GRID.T,
    "expanded": GRID[0].expand(2, 3),
    "parameter": torch.nn.Parameter(GRID.clone()),
    "half": GRID.half(),
    "bool": GRID > 2,
    "uint16": (GRID * 13_000).to(torch.uint16),
    "scalar": GRID[1, 1],
}
BEYOND_DALI = {
    "bfloat16": (GRID * 1e30).bfloat16(),
    "transposed bfloat16": GRID.bfloat16().T,
    "float8": GRID.to(torch.float8_e4m3fn),
    "conjugate": (GRID * 1j).conj(),
}


def lists(loader):
    return [batch.tolist() for batch in loader]


def assert_twice(batch, tensor):
    assert (type(batch), batch.dtype, batch.requires_grad) == (torch.Tensor, tensor.dtype, False)
    assert batch.tolist() == [tensor.tolist()] * 2


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("name", {**TENSORS, **BEYOND_DALI})
def test_a_tensor_field_keeps_its_values_and_type(name, streamed):
    tensor = {**TENSORS, **BEYOND_DALI}[name]
    samples = [{"x": tensor}] * 2
    [batch] = Loader(iter(samples) if streamed else samples, batch_size=2, device="cpu")
    assert_twice(batch["x"], tensor)


@pytest.mark.parametrize("name", TENSORS)
def test_a_tensor_field_goes_through_a_graph(name):
    [batch] = Loader([TENSORS[name]] * 2, graph=lambda x: fn.copy(x), batch_size=2, device="cpu")
    assert_twice(batch, TENSORS[name])


def test_bfloat16_passes_a_graph_untouched_and_is_named_if_an_operator_gets_it():
    samples = [{"x": BEYOND_DALI["bfloat16"], "y": 1}] * 2
    [batch] = Loader(samples, graph=lambda s: {**s, "y": s["y"] + 1}, batch_size=2)
    assert_twice(batch["x"], BEYOND_DALI["bfloat16"])
    with pytest.raises((TypeError, ValueError), match='field "x".*bfloat16'):
        list(Loader(samples, graph=lambda s: fn.copy(s["x"]), batch_size=2))


def test_a_graphs_uint16_output_is_torch_uint16():
    [batch] = Loader([65_535, 7], graph=lambda x: fn.cast(x, dtype=types.UINT16), batch_size=2)
    assert (batch.dtype, batch.tolist()) == (torch.uint16, [65_535, 7])


class Photo(NamedTuple):
    image: np.ndarray
    label: int
    name: str


@pytest.mark.parametrize("graph", [None, lambda photo: photo._replace(image=fn.copy(photo.image))])
def test_a_named_tuple_comes_out_as_itself_with_int64_labels_and_a_list_of_names(graph):
    photos = [Photo(np.full((2, 2, 3), n, np.uint8), 2**40 + n, f"{n}.jpg") for n in range(2)]
    [batch] = Loader(photos, graph=graph, batch_size=2)
    assert (type(batch), batch.name) == (Photo, ["0.jpg", "1.jpg"])
    assert (batch.label.dtype, batch.label.tolist()) == (torch.int64, [2**40, 2**40 + 1])
    assert (batch.image.dtype, batch.image[:, 0, 0, 0].tolist()) == (torch.uint8, [0, 1])


def test_boxes_of_different_shapes_are_a_list_or_padded():
    samples = [{"boxes": torch.ones(n, 4)} for n in (1, 2, 3)]
    [batch] = Loader(samples, batch_size=3)
    assert [boxes.shape for boxes in batch["boxes"]] == [(1, 4), (2, 4), (3, 4)]
    [batch] = Loader(samples, batch_size=3, pad={"boxes": None})
    values, lengths = batch["boxes"]
    assert (type(batch["boxes"]), values.shape, lengths.tolist()) == (Padded, (3, 3, 4), [1, 2, 3])
    assert values.sum((1, 2)).tolist() == [4, 8, 12]


@pytest.mark.parametrize("wrap", [TensorDataset, lambda tensor: columns((tensor,))])
def test_editing_a_batch_leaves_the_source_alone(wrap):
    source = torch.arange(10)
    loader = Loader(wrap(source), batch_size=4)
    for _ in range(3):
        assert [x.add_(100).tolist() for (x,) in loader] == [
            [100, 101, 102, 103],
            [104, 105, 106, 107],
            [108, 109],
        ]
    assert source.tolist() == list(range(10))


class Counting(IterableDataset):
    def __iter__(self):
        return map(torch.tensor, range(10))


class SizedCounting(Counting):
    def __len__(self):
        return 10


@pytest.mark.parametrize("processes", [False, True])
def test_an_iterable_dataset_gives_each_sample_once_whatever_the_workers(processes):
    with Loader(Counting(), read=int, batch_size=4, workers=2, processes=processes) as loader:
        assert lists(loader) == lists(loader) == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]]


def test_an_iterable_dataset_has_a_length_only_if_it_declares_one():
    assert len(Loader(SizedCounting(), batch_size=4)) == 3
    with pytest.raises(TypeError, match="no len"):
        len(Loader(Counting(), batch_size=4))


def test_a_torch_sampler_decides_the_order():
    sampler = WeightedRandomSampler([0, 0, 1, 0], num_samples=5)
    assert lists(Loader(range(4), batch_size=3, sampler=sampler)) == [[2, 2, 2], [2, 2]]


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_and_a_saved_state_continue_where_the_loader_stands(clone, tmp_path):
    first, second = (Loader(range(10), batch_size=4, shuffle=True) for _ in range(2))
    batches = iter(first)
    next(batches)
    torch.save(first.state_dict(), tmp_path / "state.pt")
    second.load_state_dict(torch.load(tmp_path / "state.pt", weights_only=True))
    assert lists(clone(second)) == lists(second) == lists(batches)


def test_global_generators_never_repeat_across_processes_ranks_and_epochs(monkeypatch):
    class Noise(Dataset):
        def __len__(self):
            return 8

        def __getitem__(self, index):
            return [torch.rand((), dtype=torch.float64).item(), np.random.rand(), random.random()]

    def draws(rank, world, epoch):
        monkeypatch.setenv("RANK", str(rank))
        monkeypatch.setenv("WORLD_SIZE", str(world))
        loader.set_epoch(epoch)
        return torch.cat(list(loader)).flatten().tolist()

    own_generator = torch.get_rng_state()
    with Loader(Noise(), batch_size=4, workers=2, processes=True) as loader:
        epochs = draws(0, 1, epoch=0), draws(0, 1, epoch=1)
        assert len({*epochs[0], *epochs[1]}) == 2 * 8 * 3
        assert draws(1, 2, epoch=1) == epochs[1][4 * 3 :]
    assert torch.equal(torch.get_rng_state(), own_generator)


def test_the_copy_to_pinned_memory_is_made_ahead_and_only_the_upload_by_the_caller(monkeypatch):
    calls, empty_like, caller = [], torch.empty_like, threading.get_ident()

    def pinned(tensor, pin_memory):
        calls.append(("pin", pin_memory, threading.get_ident() == caller))
        return empty_like(tensor)

    def upload(tensor, device, non_blocking):
        calls.append((str(device), non_blocking, threading.get_ident() == caller))
        return tensor

    rows = [{"x": GRID.bfloat16() + n, "run": np.arange(n), "pad": np.ones(n)} for n in (1, 2)]
    monkeypatch.setattr(TorchAdapter, "current_gpu", lambda adapter: 1)
    monkeypatch.setattr(torch.cuda, "device", contextlib.nullcontext)
    monkeypatch.setattr(torch, "empty_like", pinned)
    monkeypatch.setattr(torch.Tensor, "to", upload)
    [batch] = Loader(rows, batch_size=2, pad={"pad": None}, workers=1)
    assert calls == [("pin", True, False)] * 5 + [("cuda:1", True, True)] * 5
    assert torch.equal(batch["x"], torch.stack([row["x"] for row in rows]))
    assert (type(batch["run"]), batch["run"][1].tolist()) == (list, [0, 1])
    assert batch["pad"].values.tolist() == [[1, 0], [1, 1]]
