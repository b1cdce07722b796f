"""dali-adapters with `cached` around its source, and default arguments otherwise."""

import shutil
from pathlib import Path
from typing import Any

from dali_adapters.core import cached, concat

from ..job import Epoch, Job
from .ours import images_of, listed

SHORT_SIDE = 256


def kept(job: Job, name: str, **options: Any) -> Any:
    """The job's photos through the cache called `name`."""
    return cached(listed(job), Path(job.folder, "kept", name), short_side=SHORT_SIDE, **options)


def warm(job: Job, name: str, **options: Any) -> Epoch:
    return images_of(job, kept(job, name, **options))


def cold(job: Job, quality: int | None = None) -> Epoch:
    """One first epoch that outlasts the trial: each part of a `concat` is kept apart."""
    shutil.rmtree(folder := Path(job.folder, "kept", "cold"), ignore_errors=True)
    source = concat(*[listed(job)] * 10 * job.cpus)
    return images_of(job, cached(source, folder, short_side=SHORT_SIDE, quality=quality))
