"""FFCV, from a file that its first trial converts. `tools/install-ffcv` makes its environment."""

from pathlib import Path
from typing import Any

import numpy as np
from ffcv import DatasetWriter, Loader
from ffcv.fields import IntField, RGBImageField
from ffcv.fields.decoders import IntDecoder, RandomResizedCropRGBImageDecoder
from ffcv.loader import OrderOption
from ffcv.transforms import NormalizeImage, RandomHorizontalFlip, ToTensor, ToTorchImage
from PIL import Image

from ..job import AREA, MEAN, RATIO, SIZE, STD, Epoch, Job

# FFCV caps the long side. At 4:3 this keeps as many pixels as our short side of 256.
LONG_SIDE = 341


class Photos:
    def __init__(self, job: Job) -> None:
        self.files, self.labels = job.files(), job.labels()

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        return np.array(Image.open(self.files[index]).convert("RGB")), int(self.labels[index])


def images(job: Job, mode: str) -> Epoch:
    path = Path(job.folder, "kept", f"{mode}.beton")
    if not path.exists():
        image = RGBImageField(write_mode=mode, max_resolution=LONG_SIDE, jpeg_quality=90)
        writer = DatasetWriter(
            str(path), {"image": image, "label": IntField()}, num_workers=job.cpus
        )
        writer.from_indexed_dataset(Photos(job))
    steps = [
        RandomResizedCropRGBImageDecoder((SIZE, SIZE), AREA, RATIO),
        RandomHorizontalFlip(),
        NormalizeImage(MEAN * 255, STD * 255, np.float32),
        ToTensor(),
        ToTorchImage(),
    ]
    loader = Loader(
        str(path),
        job.batch_size,
        num_workers=job.cpus,
        order=OrderOption.RANDOM,
        pipelines={"image": steps, "label": [IntDecoder(), ToTensor()]},
    )
    return lambda: (image for image, _ in loader)
