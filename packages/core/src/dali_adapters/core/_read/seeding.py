"""Seed a worker process's global generators for each sample."""

import importlib.util
import random
from collections.abc import Callable, Sequence
from functools import partial
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import ModuleType

import numpy as np

from .._arrays.adapter import Adapter
from .._arrays.registry import framework_names, framework_of_module, imported_adapters
from .._keys import derive_key


class Seeder:
    """Also a finder for `sys.meta_path`, as a sample may import the framework that it draws on."""

    def __init__(self) -> None:
        self._seed: int | None = None
        self._seeded: list[Adapter] = []
        self._is_importing = False

    def begin(self, seed: int) -> None:
        """Seed Python's generator and that of each framework, for the sample that starts now."""
        random.seed(seed)
        self._seed, self._seeded = seed, []
        self._seed_new_frameworks(seed)

    def end(self) -> None:
        """No sample is being read."""
        self._seed = None

    def find_spec(
        self, name: str, _path: Sequence[str] | None, _target: ModuleType | None = None
    ) -> ModuleSpec | None:
        """Watch the import of a framework, or of an adapter, which imports its framework."""
        top = name.removeprefix("dali_adapters.")
        if self._seed is None or self._is_importing or "." in top:
            return None
        if framework_of_module(top) not in framework_names():
            return None
        self._is_importing = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._is_importing = False
        if spec and type(spec.loader) is SourceFileLoader:
            spec.loader = _Watched(name, spec.loader.path, self._import)
        return spec

    def _import(self, execute: Callable[[], None]) -> None:
        # The sample must draw the same numbers as it would if the framework had been there.
        python, numpy = random.getstate(), np.random.get_state()
        self._is_importing = True
        try:
            execute()
            if self._seed is not None:
                self._seed_new_frameworks(self._seed)
        finally:
            self._is_importing = False
        random.setstate(python)
        np.random.set_state(numpy)

    def _seed_new_frameworks(self, seed: int) -> None:
        for adapter in imported_adapters():
            if adapter not in self._seeded:
                # With one seed for all, Python's generator and NumPy's would draw the same numbers.
                adapter.seed(derive_key(seed, adapter.name))
                self._seeded.append(adapter)


class _Watched(SourceFileLoader):
    def __init__(self, name: str, path: str, around: Callable[[Callable[[], None]], None]) -> None:
        super().__init__(name, path)
        self._around = around

    def exec_module(self, module: ModuleType) -> None:
        self._around(partial(super().exec_module, module))
