"""Small samples, where a loader's own overhead decides."""

import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..job import Job
from ..workload import Contender, Workload

_PICKLES = Job(samples=10_000, batch_size=7, cpus=0)
_TORCH = ("dali_adapters.torch",)
_PLUGIN = ("nvidia.dali.plugin.pytorch",)


def write_pickles(_photos: Path, folder: Path) -> None:
    for index in range(_PICKLES.samples):
        pair = np.full(1, index, np.int32), np.full(1, -index, np.int32)
        (folder / f"{index:07}.pkl").write_bytes(pickle.dumps(pair))


_COLUMNS = Workload(
    "204,800 arrays of 32 x 32 x 3, shuffled, in an empty loop",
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
)

WORKLOADS = {
    "columns": _COLUMNS,
    "columns-step": replace(
        _COLUMNS, title="The same arrays, with a training step of 1 ms", step_seconds=0.001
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
}
