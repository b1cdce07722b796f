"""The training recipe, with only the names that every release of dali-adapters has."""

from pathlib import Path
from typing import Any

from dali_adapters.core import file_list, vision
from dali_adapters.torch import Loader

from ..job import MEAN, SIZE, STD, Epoch, Job


def images(job: Job) -> Epoch:
    def graph(sample: dict[str, Any]) -> Any:
        constants: dict[str, Any] = {"mean": MEAN.tolist(), "std": STD.tolist(), "layout": "CHW"}
        return vision.decode(sample["image"], SIZE, crop="random", flip=True, **constants)

    listing = Path(job.folder, "lists", "files.txt")
    listing.parent.mkdir(exist_ok=True)
    listing.write_text("".join(f"{file} 0\n" for file in job.files()))
    source = file_list(listing)
    loader = Loader(source, graph=graph, batch_size=job.batch_size, shuffle=True, device=job.device)
    return lambda: loader
