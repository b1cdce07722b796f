"""Writes more pickles for later releases: ``python make_combined_pickles.py pickles-0.2.0.pkl``.

Run it with the release in question, and with NumPy 1, whose pickles every NumPy loads.
"""

import pickle
import sys
from pathlib import Path

import numpy as np

from dali_adapters.core import Blocks, Loader, Pad, buckets, columns, concat, mix, split, subset

LENGTHS = [1 + number % 7 for number in range(40)]


def loaders():
    table = columns({"x": np.arange(40), "rows": [[1] * length for length in LENGTHS]})
    first, second = split(table, [0.75, 0.25], seed=1)
    nest = mix([concat(first[::2], subset(first, [1, 3])), second], [2, 1], seed=2)
    common = {"pad": {"rows": Pad(value=-1)}, "with_info": True, "workers": 0}
    return [
        Loader(nest, batch_size=4, shuffle=Blocks(4, 2), seed=3, **common),
        Loader(table, batches=buckets(LENGTHS, max_tokens=20, seed=4), **common),
    ]


def epoch_of(loader):
    return [(batch["x"].tolist(), batch["rows"].values.tolist()) for batch, _ in loader]


if __name__ == "__main__":
    stored = []
    for loader in loaders():
        next(batches := iter(loader))
        pickled = pickle.dumps(loader, protocol=4)
        stored.append((pickled, epoch_of(batches) + epoch_of(loader)))
    Path(sys.argv[1]).write_bytes(pickle.dumps(stored, protocol=4))
