"""Each module here adds its own `WORKLOADS`, under their names on the command line."""

import pkgutil
from importlib import import_module

from ..workload import Workload

WORKLOADS: dict[str, Workload] = {
    name: workload
    for module in pkgutil.iter_modules(__path__)
    for name, workload in import_module(f".{module.name}", __name__).WORKLOADS.items()
}
