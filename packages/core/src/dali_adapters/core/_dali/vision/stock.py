"""The usual training pipeline in DALI alone, which the self-test times us beside."""

from collections.abc import Generator
from pathlib import Path
from typing import Any

from nvidia.dali import Pipeline, fn

from ..._images.options import AREA, RATIO


def training_batches(
    listing: Path, batch_size: int, size: int, threads: int, gpu: int | None
) -> Generator[Any, None, None]:
    """Crop, flip and normalise the listed files without end, and give each batch's labels."""
    with Pipeline(batch_size, threads, gpu, seed=1) as pipeline:
        encoded, labels = fn.readers.file(file_list=str(listing), shuffle_after_epoch=True)
        images = fn.decoders.image_random_crop(
            encoded,
            device="cpu" if gpu is None else "mixed",
            random_area=AREA,
            random_aspect_ratio=RATIO,
        )
        images = fn.crop_mirror_normalize(
            fn.resize(images, size=[size, size]), mirror=fn.random.coin_flip(), mean=128, std=64
        )
        pipeline.set_outputs(images, labels if gpu is None else labels.gpu())
    while True:
        yield pipeline.run()[1]
