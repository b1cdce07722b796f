"""torch's DataLoader, with torchvision's decoder and its transforms on uint8 tensors."""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils.data import BatchSampler, DataLoader, Dataset, RandomSampler, TensorDataset
from torchvision.io import decode_image
from torchvision.transforms import v2

from ..job import AREA, CENTRE, MEAN, RATIO, SIZE, STD, Epoch, Job, read_pickle


class Files(Dataset[Any]):
    def __init__(self, job: Job, load: Callable[[str, int], Any]) -> None:
        self.files, self.labels, self.load = job.files(), job.labels(), load

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> Any:
        return self.load(self.files[index], self.labels[index])


def transform_of(job: Job) -> Any:
    if job.training:
        crop = [v2.RandomResizedCrop(SIZE, AREA, RATIO), v2.RandomHorizontalFlip()]
    else:
        crop = [v2.Resize(round(SIZE / CENTRE)), v2.CenterCrop(SIZE)]
    normalise = [v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD, inplace=True)]
    return v2.Compose(crop + normalise)


def images(job: Job) -> Epoch:
    transform = transform_of(job)
    files = Files(job, lambda path, label: (transform(decode_image(path, mode="RGB")), label))
    return _epoch(job, files, job.cpus, batch_size=job.batch_size, shuffle=job.training)


def arrays(job: Job) -> Epoch:
    return _epoch(job, _tensors(job), 0, batch_size=job.batch_size, shuffle=True)


def arrays_by_batch(job: Job) -> Epoch:
    """With automatic batching off, the data set is indexed once for each batch."""
    tensors = _tensors(job)
    batches = BatchSampler(RandomSampler(tensors), job.batch_size, drop_last=False)
    return _epoch(job, tensors, 0, batch_size=None, sampler=batches)


def pickles(job: Job, workers: bool = False) -> Epoch:
    files = Files(job, lambda path, _: read_pickle(path))
    return _epoch(job, files, job.cpus * workers, batch_size=job.batch_size, shuffle=True)


def _tensors(job: Job) -> TensorDataset:
    return TensorDataset(torch.from_numpy(job.data), torch.from_numpy(job.labels()))


def _epoch(job: Job, dataset: Dataset[Any], workers: int, **options: Any) -> Epoch:
    on_gpu = job.device == "cuda"
    loader = DataLoader(
        dataset, num_workers=workers, persistent_workers=workers > 0, pin_memory=on_gpu, **options
    )
    return lambda: (batch[0].to(job.device, non_blocking=True) for batch in loader)
