"""The bound for arrays in memory: a loop that only gathers."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..job import Epoch, Job


def take(job: Job) -> Epoch:
    data, labels, rng = job.data, job.labels(), np.random.default_rng(0)

    def epoch() -> Iterator[Any]:
        for rows in rng.permutation(job.samples).reshape(-1, job.batch_size):
            labels.take(rows)
            yield data.take(rows, axis=0)

    return epoch
