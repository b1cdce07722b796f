"""Grain's Dataset API, with threads, as OpenCV releases the GIL."""

import itertools
from typing import Any

import grain

from ..job import Epoch, Job
from .opencv import load_image


def images(job: Job) -> Epoch:
    def load(row: tuple[str, int], rng: Any) -> Any:
        return load_image(row[0], rng if job.training else None), row[1]

    rows = grain.MapDataset.source(list(zip(job.files(), job.labels(), strict=True))).seed(1)
    rows = rows.shuffle() if job.training else rows
    options = grain.ReadOptions(job.cpus, prefetch_buffer_size=2 * job.batch_size)
    return _epoch(job, rows.repeat().random_map(load).to_iter_dataset(options))


def arrays(job: Job) -> Epoch:
    data, labels = job.data, job.labels()
    rows = grain.MapDataset.range(job.samples).seed(1).shuffle().repeat()
    in_memory = grain.ReadOptions(num_threads=0, prefetch_buffer_size=0)
    return _epoch(job, rows.map(lambda row: (data[row], labels[row])).to_iter_dataset(in_memory))


def _epoch(job: Job, samples: Any) -> Epoch:
    batches = iter(samples.batch(job.batch_size))
    return lambda: (batch[0] for batch in itertools.islice(batches, job.samples // job.batch_size))
