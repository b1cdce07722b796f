"""Photos in files, decoded in every epoch."""

from dataclasses import replace

from ..job import Job
from ..photos import link_photos, shrink_photos
from ..workload import Contender, Workload


def _ours(name: str, package: str) -> Contender:
    imports = ("nvidia.dali", f"dali_adapters.{package}")
    return Contender(name, "ours.images", {"framework": package}, imports)


IMAGES = Job(samples=1280, batch_size=64, cpus=0)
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
    "train": Workload("Training images", IMAGES, [OURS, *PEERS, BOUND], link_photos),
    "train-small": Workload(
        "Training images, 500 x 375", IMAGES, [OURS, *PEERS, BOUND], shrink_photos
    ),
    "eval": Workload(
        "Evaluation images",
        replace(IMAGES, training=False, samples=640),
        [OURS, *PEERS],
        link_photos,
    ),
    "frameworks": Workload(
        "Training images, 500 x 375, in each framework",
        IMAGES,
        [
            _ours("NumPy", "core"),
            _ours("JAX", "jax"),
            _ours("TensorFlow", "tf"),
            replace(_ours("MXNet", "mxnet"), python="mxnet"),
        ],
        shrink_photos,
    ),
    "iterator": Workload(
        "An existing pipeline, 500 x 375",
        IMAGES,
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
        replace(IMAGES, samples=640),
        [OURS],
        shrink_photos,
        training_step=1.5,
    ),
    "memory": Workload(
        "Training images, 500 x 375, at ten times the samples",
        IMAGES,
        [OURS, replace(OURS, name="dali-adapters, 10 times the samples", scale=10)],
        shrink_photos,
    ),
}
