"""An SPDL pipeline."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from spdl.pipeline import PipelineBuilder

from ..job import Epoch, Job
from .opencv import load_image


def images(job: Job) -> Epoch:
    files, labels, rng = job.files(), job.labels(), np.random.default_rng(0)

    def rows() -> Iterator[int]:
        while True:
            yield from rng.permutation(job.samples).tolist() if job.training else range(job.samples)

    def load(row: int) -> Any:
        return load_image(files[row], rng if job.training else None), labels[row]

    pipeline = (
        PipelineBuilder()
        .add_source(rows())
        .pipe(load, concurrency=job.cpus + 1)
        .aggregate(job.batch_size)
        .pipe(lambda samples: [np.stack(field) for field in zip(*samples, strict=True)])
        .add_sink(2)
        .build(num_threads=job.cpus + 1)
    )
    pipeline.start()
    batches = iter(pipeline)
    return lambda: (batch[0] for batch in itertools.islice(batches, job.samples // job.batch_size))
