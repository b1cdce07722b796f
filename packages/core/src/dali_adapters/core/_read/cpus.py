"""How many CPUs this process may really use."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_RANKS_ON_MACHINE = (
    "LOCAL_WORLD_SIZE",  # torchrun
    "OMPI_COMM_WORLD_LOCAL_SIZE",
    "MPI_LOCALNRANKS",
    "SLURM_NTASKS_PER_NODE",
)


def usable_cpus(system: Path = Path("/")) -> int:
    """This rank's share of the CPUs that affinity and cgroup quotas allow."""
    machine = os.cpu_count() or 1
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else machine
    counts = (os.environ.get(name, "") for name in _RANKS_ON_MACHINE)
    ranks = max(1, next((int(count) for count in counts if count.isdecimal()), 1))
    # A launcher that pins each rank to CPUs of its own has already divided the machine.
    own = allowed if allowed * ranks <= machine else allowed // ranks
    return max(1, min([own, *(quota // ranks for quota in _quotas(system))]))


def _quotas(system: Path) -> Iterator[int]:
    """The quota, in CPUs, of each control group above this process that has one."""
    groups = system / "sys/fs/cgroup"
    places = {groups, groups / "cpu"}
    with suppress(OSError):
        for line in (system / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                own = Path(path.lstrip("/"))
                places.update(groups / controllers / group for group in (own, *own.parents))
    for place in places:
        for files in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):  # Versions 2 and 1.
            with suppress(OSError, ValueError):  # No quota reads as "max", or as -1.
                quota, period = map(int, " ".join((place / f).read_text() for f in files).split())
                if quota > 0:
                    yield math.ceil(quota / period)
