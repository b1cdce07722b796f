"""Typical data sets and collate functions, ported by the table in docs/pytorch.md alone."""

import io
import random
import sys
import tarfile
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from operator import itemgetter
from typing import NamedTuple

import cloudpickle
import numpy as np
import pytest
import torch
from torch.nn.utils.rnn import pack_sequence, pad_sequence
from torch.utils import data

from dali_adapters.torch import Loader

cloudpickle.register_pickle_by_value(sys.modules[__name__])
pytestmark = pytest.mark.filterwarnings("ignore:the loop is waiting")
SIZE = 14


class Made(data.Dataset):
    def __init__(self, make):
        self.make = make

    def __len__(self):
        return SIZE

    def __getitem__(self, index):
        return self.make(index)


class Archive(data.Dataset):
    """Opens its file on first use, as the data sets that once had a `worker_init_fn` do."""

    def __init__(self, path):
        self.path, self.file = path, None

    def __len__(self):
        return SIZE

    def __getitem__(self, index):
        self.file = self.file or tarfile.open(self.path)  # noqa: SIM115
        return np.frombuffer(self.file.extractfile(str(index)).read(), np.uint8).copy(), index


class Rows(data.Dataset):
    def __len__(self):
        return SIZE

    def __getitems__(self, indices):
        return [{"row": torch.full((2,), index)} for index in indices]


class PerWorker(data.IterableDataset):
    def __iter__(self):
        worker = data.get_worker_info()
        first, step = (worker.id, worker.num_workers) if worker else (0, 1)
        return ((np.float32([index, -index]), index) for index in range(first, SIZE, step))


class Pair(NamedTuple):
    anchor: torch.Tensor
    weight: float


@dataclass
class Padded:
    tokens: torch.Tensor
    lengths: list


def image(index):
    return torch.arange(12.0).view(3, 2, 2) + index


def tokens(index):
    return torch.arange(1 + index % 5) + index


def record(index):
    extras = {"name": f"{index}.jpg", "flag": index % 2 == 0, "score": index / 4}
    return {"x": np.full((2, 3), index, np.uint8), "y": np.int32(index), "meta": extras}


def detection(index):
    return image(index), {"boxes": torch.ones(index % 3, 4), "image_id": index}


def padded(rows):
    return Padded(pad_sequence(rows, batch_first=True, padding_value=-1), list(map(len, rows)))


def packed(rows):
    return pack_sequence(rows, enforce_sorted=False)


def without_failures(samples):
    return data.default_collate([sample for sample in samples if sample is not None])


def tensors():
    return data.TensorDataset(torch.arange(SIZE * 2.0).view(SIZE, 2).half(), torch.arange(SIZE))


def two_views(index):
    return [image(index), -image(index)], index


def weighted():
    generator = torch.Generator().manual_seed(0)
    return data.WeightedRandomSampler(range(1, SIZE + 1), 10, generator=generator)


# Each gives a data set, the arguments of its `DataLoader`, and any remedy that the table names.
CASES = {
    "images and labels": lambda: (Made(lambda index: (image(index), index)), {}),
    "tensors, without the last batch": lambda: (tensors(), {"drop_last": True}),
    "nested records": lambda: (Made(record), {}),
    "named tuples": lambda: (Made(lambda index: Pair(image(index).bfloat16(), index / 2)), {}),
    "subset of a concatenation": lambda: (data.Subset(tensors() + tensors(), range(0, 28, 3)), {}),
    "batched reads": lambda: (Rows(), {}),
    "a stream": lambda: (PerWorker(), {}),
    "detection": lambda: (Made(detection), {"collate_fn": lambda x: tuple(zip(*x, strict=True))}),
    "padding into a dataclass": lambda: (Made(tokens), {"collate_fn": padded}),
    "packed sequences": lambda: (Made(tokens), {"collate_fn": packed}),
    "failures as None": lambda: (
        Made(lambda index: (image(index), index) if index % 5 else None),
        {"collate_fn": without_failures},
    ),
    "a weighted sampler": lambda: (tensors(), {"sampler": weighted()}),
    "a batch sampler": lambda: (tensors(), {"batch_sampler": [[3, 1], [0], [5, 9, 2]]}),
    "ready batches": lambda: (Made(lambda index: np.ones((index + 1, 2))), {"batch_size": None}),
    "two views": lambda: (Made(two_views), {}, {"collate": data.default_collate}),
    "a list for a sample": lambda: (
        Made(lambda index: [image(index), [index, 7]]),
        {},
        {"collate": data.default_collate},
    ),
}
NAMES = {"collate_fn": "collate", "batch_sampler": "batches"}


def original(dataset, arguments, _remedy=None):
    size = {} if "batch_sampler" in arguments else {"batch_size": 4}
    return data.DataLoader(dataset, **{**size, **arguments})


def ported(dataset, arguments, remedy=(), **more):
    settings = {NAMES.get(name, name): value for name, value in arguments.items()}
    if settings.pop("drop_last", False):
        settings["last_batch"] = "drop"
    if "batches" not in settings and settings.setdefault("batch_size", 4) is None:
        settings |= {"batch_size": 1, "collate": itemgetter(0)}
    return Loader(dataset, device="cpu", **settings, **dict(remedy), **more)


def contents(value):
    """What a training step can tell of a batch, but for whether it is a list or a plain tuple."""
    if isinstance(value, torch.Tensor):
        return type(value), value.dtype, value.shape, value.tolist()
    if isinstance(value, Mapping):
        return [(key, contents(item)) for key, item in value.items()]
    if isinstance(value, (list, tuple)):
        return getattr(value, "_fields", None), [contents(item) for item in value]
    return (type(value), contents(vars(value))) if isinstance(value, Padded) else value


def two_epochs(loader):
    return [contents(batch) for _ in range(2) for batch in loader]


@pytest.mark.parametrize("processes", [False, True])
@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_both_loaders_give_the_same_batches(case, processes):
    theirs = original(*case())
    with ported(*case(), processes=processes, workers=1 if processes else 3) as ours:
        assert two_epochs(ours) == two_epochs(theirs)


@pytest.mark.parametrize("processes", [False, True])
def test_so_they_do_for_a_data_set_that_opens_its_file_on_first_use(tmp_path, processes):
    with tarfile.open(path := tmp_path / "rows.tar", "w") as archive:
        for index in range(SIZE):
            member = tarfile.TarInfo(str(index))
            member.size = 5
            archive.addfile(member, io.BytesIO(bytes([index] * 5)))
    with ported(Archive(path), {}, processes=processes, workers=2) as ours:
        assert two_epochs(ours) == two_epochs(original(Archive(path), {}))


def test_a_list_of_views_is_batched_by_sample_and_a_tuple_by_view():
    [(by_sample, _)] = Loader(Made(two_views), batch_size=SIZE)
    assert [len(by_sample), len(by_sample[0])] == [SIZE, 2]
    as_tuple = Made(lambda index: (tuple(two_views(index)[0]), index))
    assert two_epochs(ported(as_tuple, {})) == two_epochs(original(Made(two_views), {}))


def test_random_transforms_differ_everywhere_without_a_worker_init_fn():
    noise = Made(lambda _: (random.random(), np.random.random(), torch.rand((), dtype=float)))
    with ported(noise, {}, processes=True, workers=2) as loader:
        draws = torch.cat([torch.cat(batch) for _ in range(2) for batch in loader])
    assert len(draws.unique()) == 2 * SIZE * 3


@pytest.mark.parametrize(
    ("sampler", "warns"),
    [
        (data.RandomSampler(range(8)), True),
        (data.SubsetRandomSampler(range(8)), True),
        (data.RandomSampler(range(8), generator=torch.Generator()), False),
        (data.WeightedRandomSampler([1] * 8, 8), False),
        (data.SequentialSampler(range(8)), False),
    ],
)
def test_a_permutation_that_each_rank_would_draw_for_itself_warns(monkeypatch, sampler, warns):
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        list(Loader(range(8), sampler=sampler, batch_size=2))
    assert ["same order" in str(each.message) for each in caught] == [True] * warns


def test_a_scripts_data_set_may_have_attributes_that_are_named_as_modules_of_torch():
    class Labels(data.Dataset):
        classes, ops = ("cat", "dog"), (abs,)

        def __len__(self):
            return 2

        def __getitem__(self, index):
            assert torch.backends.cudnn.enabled
            return torch.tensor(self.ops[0](-index)), self.classes[index]

    with ported(Labels(), {}, processes=True, workers=1) as loader:
        [(numbers, names)] = loader
    assert (numbers.tolist(), names) == ([0, 1], ["cat", "dog"])
