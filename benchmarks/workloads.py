"""What is measured, and who takes part. The first contender of each is the one compared."""

import pickle
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from dali_adapters.core import image_folder

from .job import Job


@dataclass(frozen=True)
class Contender:
    """A function in `contenders`, with its options."""

    name: str
    function: str
    options: dict[str, Any] = field(default_factory=dict)
    imports: tuple[str, ...] = ()
    """Loaded before the clock starts, as the other contenders' libraries are."""

    scale: int = 1
    """How many times the job's samples it is given."""

    on_gpu: bool = False
    """Whether it takes part under ``--device cuda``."""


@dataclass(frozen=True)
class Workload:
    title: str
    job: Job
    contenders: list[Contender]
    prepare: Callable[[Path, Path], None] | None = None
    """Fills the job's folder, given the folder of photos."""

    training_step: float = 0.0
    """If set, the loop sleeps for this many times a batch's load time after each batch."""


def link_photos(photos: Path, folder: Path) -> None:
    source = image_folder(photos)
    for index in range(len(source)):
        path = Path(source.path_of(index)).resolve()
        (folder / f"{index:07}{path.suffix}").symlink_to(path)


def shrink_photos(photos: Path, folder: Path) -> None:
    source = image_folder(photos)
    for index in range(min(len(source), _IMAGES.samples)):
        with Image.open(source.path_of(index)) as image:
            small = image.convert("RGB").resize((500, 375), Image.Resampling.LANCZOS)
        small.save(folder / f"{index:07}.jpg", quality=92)


def write_pickles(_photos: Path, folder: Path) -> None:
    for index in range(_PICKLES.samples):
        pair = np.full(1, index, np.int32), np.full(1, -index, np.int32)
        (folder / f"{index:07}.pkl").write_bytes(pickle.dumps(pair))


def _ours(name: str, package: str) -> Contender:
    imports = ("nvidia.dali", f"dali_adapters.{package}")
    return Contender(name, "ours.images", {"framework": package}, imports)


_IMAGES = Job(samples=1280, batch_size=64, cpus=0)
_PICKLES = Job(samples=10_000, batch_size=7, cpus=0)
_TORCH = ("dali_adapters.torch",)
_PLUGIN = ("nvidia.dali.plugin.pytorch",)

OURS = replace(_ours("dali-adapters", "torch"), on_gpu=True)
STOCK = Contender("stock DALI", "stock_dali.images", imports=_PLUGIN, on_gpu=True)
PEERS = [
    STOCK,
    Contender("torch DataLoader", "torch_loader.images", on_gpu=True),
    Contender("tf.data", "tf_data.images"),
    Contender("tf.data, not antialiased", "tf_data.images", {"antialias": False}),
    Contender("Grain", "grain_loader.images"),
    Contender("SPDL", "spdl_loader.images"),
]
BOUND = Contender("bound: DALI's cropped decode", "stock_dali.decode_only", on_gpu=True)

WORKLOADS = {
    "train": Workload("Training images", _IMAGES, [OURS, *PEERS, BOUND], link_photos),
    "train-small": Workload(
        "Training images, 500 x 375", _IMAGES, [OURS, *PEERS, BOUND], shrink_photos
    ),
    "eval": Workload(
        "Evaluation images",
        replace(_IMAGES, training=False, samples=640),
        [OURS, *PEERS],
        link_photos,
    ),
    "frameworks": Workload(
        "Training images, 500 x 375, in each framework",
        _IMAGES,
        [
            _ours("NumPy", "core"),
            _ours("JAX", "jax"),
            _ours("TensorFlow", "tf"),
            _ours("MXNet", "mxnet"),
        ],
        shrink_photos,
    ),
    "columns": Workload(
        "204,800 arrays of 32 x 32 x 3, shuffled",
        Job(samples=204_800, batch_size=256, cpus=0),
        [
            Contender("dali-adapters", "ours.arrays", imports=_TORCH),
            Contender("stock DALI", "stock_dali.arrays", imports=_PLUGIN),
            Contender("torch DataLoader", "torch_loader.arrays"),
            Contender("torch DataLoader, indexed by batch", "torch_loader.arrays_by_batch"),
            Contender("tf.data", "tf_data.arrays"),
            Contender("Grain", "grain_loader.arrays"),
            Contender("bound: ndarray.take", "bare.take"),
        ],
    ),
    "pickles": Workload(
        "10,000 small pickles",
        _PICKLES,
        [
            Contender("dali-adapters", "ours.pickles", imports=_TORCH),
            Contender("torch DataLoader", "torch_loader.pickles"),
            Contender("torch DataLoader, with workers", "torch_loader.pickles", {"workers": True}),
            Contender("tf.data, py_function", "tf_data.pickles"),
        ],
        write_pickles,
    ),
    "iterator": Workload(
        "An existing pipeline, 500 x 375",
        _IMAGES,
        [
            Contender(
                "our DALIGenericIterator",
                "stock_dali.images",
                {"plugin": _TORCH[0]},
                _TORCH,
                on_gpu=True,
            ),
            replace(STOCK, name="NVIDIA's DALIGenericIterator"),
        ],
        shrink_photos,
    ),
    "overlap": Workload(
        "A training step of 1.5 times the load time, in epochs of 10 batches",
        replace(_IMAGES, samples=640),
        [OURS],
        shrink_photos,
        training_step=1.5,
    ),
    "memory": Workload(
        "Training images, 500 x 375, at ten times the samples",
        _IMAGES,
        [OURS, replace(OURS, name="dali-adapters, 10 times the samples", scale=10)],
        shrink_photos,
    ),
}
