"""torchvision v2 on uint8 tensors, in a DataLoader, on the recipes beyond classification."""

import json
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch.utils.data import DataLoader, default_collate
from torchvision import tv_tensors
from torchvision.io import decode_image
from torchvision.ops import box_convert
from torchvision.transforms import InterpolationMode, v2

from ..annotations import CROPS, DENSE_SIZE, coco_file, mask_of
from ..job import AREA, CENTRE, MEAN, SIZE, STD, Epoch, Job

_NORMALISE = [v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD, inplace=True)]


class Samples(torch.utils.data.Dataset[Any]):
    def __init__(self, job: Job, load: Callable[[int, str], Any]) -> None:
        self.files, self.load = job.files(), load

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> Any:
        return self.load(index, self.files[index])


def bicubic(job: Job) -> Epoch:
    resize = v2.Resize(round(SIZE / CENTRE), InterpolationMode.BICUBIC)
    transform = v2.Compose([resize, v2.CenterCrop(SIZE), *_NORMALISE])
    return _epoch(job, lambda index, file: (transform(_image(file)), index), shuffle=False)


def detection(job: Job) -> Epoch:
    objects = defaultdict(list)
    for annotation in json.loads(coco_file(job).read_text())["annotations"]:
        objects[annotation["image_id"]].append(annotation)
    transform = v2.Compose([*_random(DENSE_SIZE), v2.SanitizeBoundingBoxes(), *_NORMALISE])

    def load(index: int, file: str) -> Any:
        image = _image(file)
        corners = box_convert(torch.tensor([o["bbox"] for o in objects[index]]), "xywh", "xyxy")
        boxes = tv_tensors.BoundingBoxes(corners, format="XYXY", canvas_size=image.shape[1:])
        labels = torch.tensor([o["category_id"] for o in objects[index]])
        return transform(image, {"boxes": boxes, "labels": labels})

    def collate(samples: list[Any]) -> Any:
        # As arrays, the targets spare the workers a block of shared memory for each.
        targets = [{name: x.numpy() for name, x in target.items()} for _, target in samples]
        return default_collate([image for image, _ in samples]), targets

    return _epoch(job, load, collate_fn=collate)


def segmentation(job: Job) -> Epoch:
    crop, normalise = v2.Compose(_random(DENSE_SIZE)), v2.Compose(_NORMALISE)

    def load(index: int, file: str) -> Any:
        image, mask = crop(_image(file), tv_tensors.Mask(decode_image(str(mask_of(file)))))
        return normalise(image), mask.as_subclass(torch.Tensor)

    return _epoch(job, load)


def multi_crop(job: Job) -> Epoch:
    transforms = [v2.Compose([*_random(size, area), *_NORMALISE]) for size, area in CROPS]

    def load(index: int, file: str) -> Any:
        image = _image(file)
        return [transform(image) for transform in transforms]

    return _epoch(job, load)


def _image(file: str) -> Any:
    return decode_image(file, mode="RGB")


def _random(size: int, area: tuple[float, float] = AREA) -> list[Any]:
    return [v2.RandomResizedCrop(size, area), v2.RandomHorizontalFlip()]


def _epoch(
    job: Job, load: Callable[[int, str], Any], shuffle: bool = True, **options: Any
) -> Epoch:
    options |= {"num_workers": job.cpus, "persistent_workers": True}
    loader = DataLoader(Samples(job, load), job.batch_size, shuffle, **options)
    return lambda: (batch[0] for batch in loader)
