"""Tensors that are more than their values, or less than their storage."""

import dataclasses
import sys
from collections import UserDict

import cloudpickle
import numpy as np
import pytest
import torch

from dali_adapters import core
from dali_adapters.torch import Loader

# Worker processes cannot import a test module.
cloudpickle.register_pickle_by_value(sys.modules[__name__])


class Tagged(torch.Tensor): ...


def weighed(tensor):
    return tensor[0].item(), tensor.untyped_storage().nbytes()


@pytest.mark.parametrize("processes", [False, True])
def test_a_view_costs_its_own_size_on_every_route(processes):
    whole = torch.arange(2**16, dtype=torch.float32)

    def views():
        for start in range(0, 1024, 256):
            view = whole[start : start + 256]
            yield view, view.as_subclass(Tagged), view.clone().requires_grad_()[:]

    expected = [(start, 1024) for start in range(0, 1024, 256) for _ in range(3)]
    options = {"batch_size": 4, "processes": processes, "workers": 1}

    def collate(samples):
        return [weighed(view) for sample in samples for view in sample]

    def read(sample):
        return [weighed(view) for view in sample]

    [arrived] = Loader(views, read=read, **options)
    assert [tuple(pair) for pair in arrived.reshape(-1, 2).tolist()] == expected
    if processes:  # To the worker with the source, and back from it.
        made = [(plain, tagged, plain) for plain, tagged, _ in views()]
        assert next(iter(Loader(made, read=read, **options)))[..., 1].unique().tolist() == [1024]
        sliced = Loader(
            range(4), read=lambda i: [whole[256 * i :][:256]] * 3, collate=collate, **options
        )
        assert list(sliced) == [expected]


SPECIAL = {
    "sparse": lambda: torch.eye(3).to_sparse(),
    "subclass": lambda: torch.eye(3).as_subclass(Tagged),
    "channels last": lambda: (
        torch.arange(24).reshape(1, 2, 3, 4).to(memory_format=torch.channels_last)
    ),
}


@pytest.mark.parametrize("name", SPECIAL)
def test_a_tensor_from_collate_arrives_as_it_is_and_is_the_callers(name):
    given = SPECIAL[name]()
    given.unit = "metres"
    [batch] = Loader(range(2), collate=lambda _: {"x": [given]}, batch_size=2)
    [got] = batch["x"]
    assert (type(got), got.layout, got.unit) == (type(given), given.layout, "metres")
    assert (got.to_dense().stride(), got.to_dense().tolist()) == (
        given.to_dense().stride(),
        given.to_dense().tolist(),
    )
    got.mul_(0)
    assert given.to_dense().any()


def test_another_framework_gets_the_values_of_a_subclass():
    [batch] = core.Loader(range(2), collate=lambda _: SPECIAL["subclass"](), batch_size=2)
    assert (type(batch), batch.tolist()) == (np.ndarray, np.eye(3).tolist())


def test_containers_from_collate_keep_what_they_hold_beside_their_fields():
    class Encoding(UserDict):
        def __init__(self, data, words=None):
            super().__init__(data)
            self.words = words

    @dataclasses.dataclass
    class Batch:
        encoding: Encoding

        def __post_init__(self):
            self.size = len(self.encoding["ids"])

    given = Batch(Encoding({"ids": np.arange(2)}, words=["a", "b"]))
    [[batch]] = Loader(range(2), collate=lambda _: [given], batch_size=2)
    assert (batch.size, batch.encoding.words) == (2, ["a", "b"])
    assert (type(batch.encoding["ids"]), type(given.encoding["ids"])) == (torch.Tensor, np.ndarray)


def test_a_read_that_imports_torch_is_seeded_from_its_first_sample():
    def read(_):
        import random

        before = random.random()
        import torch as late

        return [before, late.rand(()).item(), random.random(), np.random.rand()]

    def values(start):
        with core.Loader(range(4), read=read, batch_size=1, processes=True, workers=1) as loader:
            loader.load_state_dict({**loader.state_dict(), "position": start})
            return np.concatenate(list(loader)).tolist()

    assert values(0)[2:] == values(2)
