"""Writes states of version 2 with the samples that follow them, which later releases must give:
``python make_combined_states.py combined_states.json``. Add cases, but change none.
"""

import itertools
import json
import sys
from pathlib import Path

from dali_adapters.core import Loader, buckets, concat, mix, split

LENGTHS = [1 + number * number * 7919 % 9973 % 300 for number in range(3000)]
SECONDS = [length / 7 for length in LENGTHS[:60]]
DENSE = [100 + number % 5 for number in range(3000)]
BATCHES = [[0, 1, 2], [3], [9, 8, 7, 6], [4, 5], [10, 11, 12, 13, 14], [15], [16, 17], [18], [0, 1]]

TRAIN, VALIDATION = split(range(5000), [0.7, 0.3], seed=2)
MIX = mix([range(5000), range(-9, 0), range(6000, 6700)], [0.6, 0.1, 0.3], length=1001, seed=3)
HUGE = split(range(10**12), [0.999, 0.001])[1]

CASES = {
    "batches": (range(19), {"batches": BATCHES}),
    "batches, dropped": (range(19), {"batches": BATCHES, "last_batch": "drop"}),
    "batches, padded": (range(19), {"batches": BATCHES, "last_batch": "pad"}),
    "buckets": (range(3000), {"batches": buckets(LENGTHS, max_tokens=900, max_samples=7, seed=1)}),
    "buckets of seconds": (range(60), {"batches": buckets(SECONDS, max_tokens=90.5)}),
    "one large bucket": (range(3000), {"batches": buckets(DENSE, max_tokens=250)}),
    "split": (TRAIN, {"batch_size": 4}),
    "split, shuffled": (VALIDATION, {"batch_size": 4, "shuffle": True, "seed": 5}),
    "small split": (split(range(47), [1 / 3] * 3)[1], {"batch_size": 2}),
    "huge split": (HUGE, {"batch_size": 4}),
    "mix": (MIX, {"batch_size": 4}),
    "mix, shuffled": (MIX, {"batch_size": 4, "shuffle": True}),
    "nest": (mix([concat(MIX[::3], TRAIN[:50]), HUGE], [2, 1], length=500), {"batch_size": 4}),
}


def following(name, state):
    """Each of three ranks' next batches."""
    source, options = CASES[name]
    ranks = [Loader(source, shard=(rank, 3), workers=0, **options) for rank in range(3)]
    for loader in ranks:
        loader.load_state_dict(state)
    return [[batch.tolist() for batch in itertools.islice(loader, 3)] for loader in ranks]


def saved(name):
    """The state after one step on two ranks, in epoch 3."""
    source, options = CASES[name]
    loader = Loader(source, shard=(0, 2), workers=0, **options)
    loader.set_epoch(3)
    next(iter(loader))
    return loader.state_dict()


if __name__ == "__main__":
    cases = [{"name": n, "state": saved(n), "following": following(n, saved(n))} for n in CASES]
    Path(sys.argv[1]).write_text("[\n" + ",\n".join(map(json.dumps, cases)) + "\n]\n")
