"""Data sets and collate functions of torchvision and timm, through both loaders."""

import numpy as np
import pytest
import torch
from PIL import Image
from timm.data import create_transform
from timm.data.loader import fast_collate
from torch.utils.data import DataLoader, default_collate
from torchvision import datasets, transforms

from dali_adapters.torch import Loader

pytestmark = pytest.mark.filterwarnings("ignore:the loop is waiting")
CENTRE = transforms.Compose([transforms.Resize(20), transforms.CenterCrop(16)])
TENSOR = transforms.ToTensor()
CASES = {
    "ImageFolder": (transforms.Compose([CENTRE, TENSOR, transforms.Normalize(0.5, 0.2)]), None),
    "five crops": (lambda image: list(transforms.FiveCrop(8)(TENSOR(image))), default_collate),
    "timm": (create_transform(16, use_prefetcher=True), fast_collate),
}


@pytest.mark.parametrize(("transform", "collate"), CASES.values(), ids=CASES)
def test_both_loaders_give_the_same_batches(tmp_path, transform, collate):
    rng = np.random.default_rng(0)
    for index in range(10):
        (folder := tmp_path / str(index % 3)).mkdir(exist_ok=True)
        pixels = rng.integers(256, size=(24 + index, 32, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(folder / f"{index}.jpg")
    dataset = datasets.ImageFolder(tmp_path, transform)
    theirs = list(DataLoader(dataset, batch_size=4, collate_fn=collate))
    settings = {"batch_size": 4, "collate": collate, "processes": True, "workers": 1}
    with Loader(dataset, device="cpu", **settings) as loader:
        torch.testing.assert_close(list(loader), theirs, rtol=0, atol=0)
