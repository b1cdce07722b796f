"""dali-adapters with `cached` around its source, and default arguments otherwise."""

import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from dali_adapters.core import cached

from ..job import Epoch, Job
from .ours import images_of, listed

SHORT_SIDE = 256


def kept(job: Job, name: str, **options: Any) -> Any:
    """The job's photos through the cache called `name`."""
    return cached(listed(job), Path(job.folder, "kept", name), short_side=SHORT_SIDE, **options)


def warm(job: Job, name: str, **options: Any) -> Epoch:
    return images_of(job, kept(job, name, **options))


def cold(job: Job, quality: int | None = None) -> Epoch:
    """Every epoch is a first one, of a new loader on an empty cache."""
    source = listed(job)

    def epoch() -> Iterable[Any]:
        empty = cached(source, tempfile.mkdtemp(), short_side=SHORT_SIDE, quality=quality)
        return images_of(job, empty)()

    return epoch
