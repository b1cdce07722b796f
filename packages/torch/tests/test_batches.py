"""`batches` and combined sources beside torch's own samplers and wrappers."""

import pytest
import torch
from torch.utils import data

from dali_adapters.core import concat, mix, split, subset
from dali_adapters.torch import Loader


def ids(batches):
    return [batch.tolist() for batch in batches]


@pytest.mark.parametrize("drop_last", [False, True])
def test_a_batch_sampler_gives_the_batches_of_torchs_loader(drop_last):
    def sampler():
        shuffled = data.RandomSampler(range(10), generator=torch.Generator().manual_seed(0))
        return data.BatchSampler(shuffled, 4, drop_last)

    ours = Loader(range(10), batches=sampler())
    theirs = data.DataLoader(range(10), batch_sampler=sampler())
    assert len(ours) == len(theirs)
    assert [ids(ours), ids(ours)] == [ids(theirs), ids(theirs)]


def test_a_distributed_batch_sampler_is_told_the_epoch_and_is_not_divided_again():
    def sampler():
        return data.BatchSampler(data.DistributedSampler(range(10), 2, rank=1), 2, False)

    loader, twin = Loader(range(10), batches=sampler(), shard=(1, 2)), sampler()
    for epoch in range(3):
        twin.sampler.set_epoch(epoch)
        assert ids(loader) == list(twin)


def test_torchs_data_sets_are_combined_and_its_loader_takes_the_result():
    numbers = data.TensorDataset(torch.arange(12))
    parts = split(subset(numbers, torch.arange(2, 12)), torch.tensor([0.7, 0.3]))
    [(batch,)] = data.DataLoader(concat(data.Subset(numbers, [0, 1]), *parts), batch_size=12)
    assert sorted(batch.tolist()) == list(range(12))


def test_a_mix_inside_torchs_wrapper_follows_the_epoch():
    source = mix([range(20), range(20, 23)], [2, 1], length=9)
    loader = Loader(data.Subset(source, range(9)), batch_size=9)
    assert [ids(loader) for _ in range(3)] == [[list(source.at_epoch(n))] for n in range(3)]
