"""Other libraries' data sets and samplers, as the loader knows them."""

import io
import tarfile
import threading
import time
from functools import partial

import datasets
import pytest
import tokenizers
import torch
import webdataset
from datasets.distributed import split_dataset_by_node
from torch.utils.data import (
    ChainDataset,
    ConcatDataset,
    DataLoader,
    Dataset,
    DistributedSampler,
    Subset,
    TensorDataset,
)
from transformers import PreTrainedTokenizerFast

from dali_adapters.torch import Loader


def flat(loader):
    return [value for batch in loader for value in batch.tolist()]


@pytest.fixture
def on_two_ranks(monkeypatch):
    def run(make):
        seen = []
        for rank in range(2):
            monkeypatch.setenv("RANK", str(rank))
            monkeypatch.setenv("WORLD_SIZE", "2")
            seen += flat(make(rank))
        return sorted(seen)

    return run


class Pairs(Dataset):
    """Seeds torch before each of two draws, so that an image and its mask agree."""

    epoch = 0

    def __init__(self):
        self.threads = set()

    def __len__(self):
        return 100

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __getitem__(self, index):
        self.threads.add(threading.get_ident())
        return self._draw(index), self._draw(index), self.epoch

    def _draw(self, seed):
        torch.manual_seed(seed)
        time.sleep(0.0002)
        return torch.rand(())


@pytest.mark.filterwarnings("ignore:the loop is waiting")
@pytest.mark.parametrize(
    "wrap", [lambda x: x, lambda x: Subset(x, range(50)), lambda x: ConcatDataset([x, x])]
)
def test_torchs_wrappers_carry_safety_and_epochs(wrap):
    pairs = Pairs()
    loader = Loader(wrap(pairs), batch_size=16, workers=8)
    with pytest.warns(UserWarning, match=r"global generator \(torch\)"):
        batches = [*loader, *loader]
    assert all(torch.equal(image, mask) for image, mask, _ in batches)
    assert (batches[0][2][0], batches[-1][2][0], len(pairs.threads)) == (0, 1, 1)


def test_a_subset_of_a_known_class_is_indexed_by_several_threads():
    together = threading.Barrier(4)

    class Indices(list):
        def __getitem__(self, place):
            together.wait(20)
            return place

    subset = Subset(TensorDataset(torch.arange(4)), Indices(range(4)))
    [(batch,)] = Loader(subset, batch_size=4, workers=4)
    assert batch.tolist() == [0, 1, 2, 3]


def test_a_webdataset_with_a_node_splitter_is_not_sharded_again(tmp_path, on_two_ranks):
    for shard in range(4):
        with tarfile.open(tmp_path / f"{shard}.tar", "w") as tar:
            for number in range(10 * shard, 10 * shard + 10):
                member = tarfile.TarInfo(f"{number}.cls")
                member.size = 2
                tar.addfile(member, io.BytesIO(b"%2d" % number))
    urls = str(tmp_path / "{0..3}.tar")
    stream = webdataset.WebDataset(urls, shardshuffle=False, nodesplitter=webdataset.split_by_node)
    seen = on_two_ranks(lambda _: Loader(stream, read=lambda s: int(s["cls"]), batch_size=4))
    assert seen == list(range(40))


def numbers():
    return datasets.Dataset.from_dict({"n": range(40)}).to_iterable_dataset(num_shards=4)


def test_a_split_hugging_face_stream_is_not_sharded_again(on_two_ranks):
    def make(rank):
        stream = split_dataset_by_node(numbers(), rank, 2).map(dict)
        return Loader(stream, read=lambda row: row["n"], batch_size=4)

    assert on_two_ranks(make) == list(range(40))


def test_a_data_loader_with_a_distributed_sampler_is_not_sharded_again(on_two_ranks):
    def make(rank):
        sampler = DistributedSampler(range(40), 2, rank)
        return Loader(DataLoader(range(40), batch_size=None, sampler=sampler), batch_size=4)

    assert on_two_ranks(make) == list(range(40))


def test_a_shuffled_hugging_face_stream_has_a_new_order_in_each_epoch():
    loader = Loader(numbers().shuffle(seed=0), read=lambda row: row["n"], batch_size=4)
    epochs = [tuple(flat(loader)) for _ in range(3)]
    assert len(set(epochs)) == 3
    assert all(sorted(epoch) == list(range(40)) for epoch in epochs)


@pytest.mark.parametrize(
    "wrap",
    [lambda x: lambda: x, lambda x: ChainDataset([x]), lambda x: DataLoader(x, batch_size=None)],
    ids=["function", "chain", "data loader"],
)
def test_a_wrapped_stream_is_told_each_epoch_too(wrap):
    loader = Loader(wrap(numbers().shuffle(seed=0)), read=lambda row: row["n"], batch_size=4)
    assert len({tuple(flat(loader)) for _ in range(3)}) == 3


def test_a_chain_of_split_streams_is_not_sharded_again(on_two_ranks):
    def make(rank):
        chain = ChainDataset([split_dataset_by_node(numbers(), rank, 2)] * 2)
        return Loader(chain, read=lambda row: row["n"], batch_size=4)

    assert on_two_ranks(make) == sorted([*range(40)] * 2)


def test_a_fast_tokenizers_encoding_arrives_with_its_words():
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"a": 0, "b": 1, "-": 2}, "-"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=words, pad_token="-")
    collate = partial(tokenizer, padding=True, return_tensors="pt")
    [batch] = Loader(["a b", "b"], collate=collate, batch_size=2)
    assert (batch.input_ids.tolist(), batch.word_ids(1)) == ([[0, 1], [1, 2]], [0, None])
