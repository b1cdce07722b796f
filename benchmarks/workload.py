"""What is measured, and who takes part. The first contender is the one compared."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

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

    python: str | None = None
    """If set, it takes part only with ``--NAME-python``, and runs in that interpreter."""


@dataclass(frozen=True)
class Workload:
    title: str
    job: Job
    contenders: list[Contender]
    prepare: Callable[[Path, Path], None] | None = None
    """Fills the job's folder, given the folder of photos."""

    training_step: float = 0.0
    """If set, the loop sleeps for this many times a batch's load time after each batch."""

    step_seconds: float = 0.0
    """How long the timed loop sleeps after each batch, as one that waits for a device does."""

    ratios: Sequence[tuple[str, ...]] = ()
    """Further contenders to compare, by name: the first with the rest, taken in equal shares."""
