"""webdataset in torch's DataLoader, with the decoder and the transforms of `torch_loader`."""

from pathlib import Path
from typing import Any

import torch
from torch.utils.data import DataLoader
from torchvision.io import decode_image
from webdataset import WebDataset

from ..job import Epoch, Job
from .torch_loader import transform_of


def images(job: Job) -> Epoch:
    transform = transform_of(job)

    def load(sample: dict[str, Any]) -> tuple[torch.Tensor, int]:
        encoded = torch.frombuffer(sample["jpg"], dtype=torch.uint8)
        return transform(decode_image(encoded, mode="RGB")), int(sample["cls"])

    shards = sorted(map(str, Path(job.folder, "shards").glob("*.tar")))
    dataset = WebDataset(shards, shardshuffle=len(shards)).shuffle(1000).map(load)
    loader = DataLoader(dataset, job.batch_size, num_workers=job.cpus, persistent_workers=True)
    return lambda: (batch[0] for batch in loader)
