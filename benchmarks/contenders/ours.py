"""dali-adapters, with default arguments."""

import tempfile
from importlib import import_module
from pathlib import Path
from typing import Any

from dali_adapters.core import Blocks, columns, file_list, vision

from ..job import MEAN, SIZE, STD, Epoch, Job, read_pickle


def images(job: Job, framework: str = "torch") -> Epoch:
    return images_of(job, listed(job), framework)


def listed(job: Job) -> Any:
    with tempfile.TemporaryDirectory() as scratch:
        listing = Path(scratch, "list.txt")
        rows = zip(job.files(), job.labels(), strict=True)
        listing.write_text("".join(f"{file} {label}\n" for file, label in rows))
        return file_list(listing)


def images_of(
    job: Job, source: Any, framework: str = "torch", shuffle: Blocks | None = None
) -> Epoch:
    def graph(sample: dict[str, Any]) -> dict[str, Any]:
        image = vision.decode(
            sample["image"],
            SIZE,
            crop="random" if job.training else "center",
            flip=job.training,
            layout="CHW",
            mean=MEAN.tolist(),
            std=STD.tolist(),
        )
        return {**sample, "image": image}

    return _epoch(job, framework, source, "image", graph=graph, shuffle=shuffle or job.training)


def arrays(job: Job) -> Epoch:
    return _epoch(job, "torch", columns((job.data, job.labels())), 0, shuffle=True)


def pickles(job: Job) -> Epoch:
    return _epoch(job, "torch", job.files(), 0, read=read_pickle, shuffle=True)


def _epoch(job: Job, framework: str, source: Any, field: Any, **options: Any) -> Epoch:
    package = import_module(f"dali_adapters.{framework}")
    loader = package.Loader(source, batch_size=job.batch_size, device=job.device, **options)
    return lambda: (batch[field] for batch in loader)
