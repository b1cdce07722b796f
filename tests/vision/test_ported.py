"""Samplers and transforms of timm and torchvision, as training scripts use them."""

import sys

import numpy as np
import pytest
import torch
from PIL import Image
from timm.data.distributed_sampler import RepeatAugSampler
from torchvision import tv_tensors
from torchvision.transforms import v2

from dali_adapters.torch import Loader


def test_a_repeated_augmentation_sampler_is_not_sharded_again(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    for rank in range(2):
        monkeypatch.setenv("RANK", str(rank))
        ours, theirs = (RepeatAugSampler(range(40), 2, rank, selected_round=0) for _ in range(2))
        loader = Loader(range(40), sampler=ours, batch_size=4)
        for epoch in range(2):
            theirs.set_epoch(epoch)
            assert torch.cat(list(loader)).tolist() == list(theirs)


@pytest.mark.filterwarnings("ignore:the loop is waiting", "ignore:.*global generator")
def test_an_image_and_its_mask_get_one_crop_from_one_seed():
    image = Image.fromarray(np.arange(256, dtype=np.uint8).reshape(16, 16))
    crop = v2.Compose([v2.RandomCrop(4), v2.PILToTensor()])

    class Pairs(torch.utils.data.Dataset):
        def __len__(self):
            return 100

        def __getitem__(self, index):
            return [(torch.manual_seed(index), crop(image))[1] for _ in range(2)], index

    def collate(samples):
        return [torch.equal(*pair) for pair, _ in samples]

    assert all(map(all, Loader(Pairs(), collate=collate, batch_size=10, workers=8)))


@pytest.mark.parametrize("processes", [False, True])
def test_bounding_boxes_from_collate_keep_their_format_and_canvas(processes):
    def read(row):
        table = torch.arange(400.0).reshape(100, 4)
        return tv_tensors.BoundingBoxes(table[row : row + 1], format="XYWH", canvas_size=(9, 8))

    with Loader(
        range(2), read=read, collate=list, batch_size=2, processes=processes, workers=1
    ) as loader:
        [[_, boxes]] = loader
    assert (type(boxes), boxes.format.name, boxes.canvas_size) == (
        tv_tensors.BoundingBoxes,
        "XYWH",
        (9, 8),
    )
    assert (boxes.tolist(), boxes.untyped_storage().nbytes()) == ([[4, 5, 6, 7]], 16)


def test_a_worker_imports_torchvisions_models_and_operators_only_when_they_are_used():
    def read(_):
        import torchvision

        torchvision.transforms.ToTensor()(Image.new("L", (2, 2)))
        before = {"torchvision.ops", "torchvision.models"} & set(sys.modules)
        kept = torchvision.ops.nms(torch.tensor([[0, 0, 2, 2.0]] * 2), torch.tensor([0, 1.0]), 0.5)
        from torchvision import models

        return len(before), kept.item(), "resnet18" in vars(models), hasattr(torchvision, "other")

    with Loader([0], read=read, batch_size=1, processes=True) as loader:
        assert [[field.item() for field in batch] for batch in loader] == [[0, 1, True, False]]
