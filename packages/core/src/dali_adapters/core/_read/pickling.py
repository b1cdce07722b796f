"""Pickle the user's code and data for another process: cloudpickle, and what that lacks."""

import io
import pickle
import sys
from collections.abc import Callable
from functools import cached_property, lru_cache
from importlib import import_module
from types import ModuleType
from typing import Any

import cloudpickle
import numpy as np

from .._arrays.registry import adapter_for
from .._source.tables import compacted
from .mapped import MappedFiles

_CACHED_FUNCTION = type(lru_cache(len))


def dumps_with_classes(value: Any) -> tuple[bytes, list[type]]:
    """Pickle `value`, and after it the list of the classes in it.

    A class from a script or a function crosses by value. If it came back that way, loading it
    would overwrite the methods of the original; with this list it can come back by number.
    """
    stream = io.BytesIO()
    pickler = Pickler(stream, [], MappedFiles())
    pickler.dump(value)
    classes = list(pickler.by_value)
    pickler.dump(classes)
    return stream.getvalue(), classes


def loads_with_classes(data: bytes) -> tuple[Any, list[type]]:
    """The inverse of `dumps_with_classes`."""
    unpickler = pickle.Unpickler(io.BytesIO(data))
    return unpickler.load(), unpickler.load()


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Sends the classes in `shared` as numbers, and arrays in `files` as places in those."""

    def __init__(
        self,
        stream: io.BytesIO,
        shared: list[type],
        files: MappedFiles | None = None,
        **options: Any,
    ) -> None:
        super().__init__(stream, protocol=5, **options)
        self._files = files
        self._numbers = {id(kind): number for number, kind in enumerate(shared)}
        self.by_value: list[type] = []

    def reducer_override(self, value: Any) -> Any:
        kind: type = type(value)
        if kind is np.ndarray or kind is np.memmap:
            return self._files.reduce(value) if self._files else NotImplemented
        # Unlike `persistent_id`, this method is not called for each number, string and list.
        if id(value) in self._numbers:
            return _shared_class, (self._numbers[id(value)],)
        if adapter := adapter_for(kind):
            return adapter.reduce(value)
        if kind.__module__ == "pyarrow.lib" and (compact := compacted(value)) is not value:
            return compact.__reduce__()
        reduced = super().reducer_override(value)
        if isinstance(value, type) and reduced is not NotImplemented:
            self.by_value.append(value)
        return _reduce_code(value) if reduced is NotImplemented else reduced


class Unpickler(pickle.Unpickler):
    """Reads what a `Pickler` with the same `shared` wrote."""

    def __init__(self, stream: io.BytesIO, shared: list[type], **options: Any) -> None:
        super().__init__(stream, **options)
        self._shared = shared

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        return self._shared.__getitem__ if found is _shared_class else found


def _reduce_code(value: Any) -> Any:
    """For what a script's classes and functions often hold, and a fork would have shared."""
    kind: type = type(value)
    if kind is cached_property:  # Up to Python 3.11 it holds a lock.
        return cached_property, (value.func,), {"attrname": value.attrname}
    if kind is _CACHED_FUNCTION and _is_of_a_script(value):
        return _cached, (value.__wrapped__, value.cache_parameters())
    # Any function that uses torch and an attribute `classes` is taken to need `torch.classes`.
    if kind is not ModuleType and issubclass(kind, ModuleType):
        names = (name for name, module in sys.modules.copy().items() if module is value)
        return (import_module, (name,)) if (name := next(names, None)) else NotImplemented
    if _forwards(kind):
        make, arguments, state, items, entries = value.__reduce_ex__(pickle.HIGHEST_PROTOCOL)
        if type(state) is dict:
            return make, arguments, state, items, entries, _set_attributes
    return NotImplemented


def _is_of_a_script(function: Any) -> bool:
    return function.__module__ == "__main__" or "<locals>" in getattr(function, "__qualname__", "")


def _cached(function: Callable[..., Any], parameters: dict[str, Any]) -> object:
    return lru_cache(**parameters)(function)


def _forwards(kind: type) -> bool:
    """Whether pickle would ask the `__getattr__` of an empty wrapper for its `__setstate__`."""
    if not hasattr(kind, "__getattr__") or issubclass(kind, type) or kind in Pickler.dispatch_table:
        return False
    hooks = "__setstate__", "__reduce__", "__reduce_ex__"
    return all(getattr(kind, hook, None) is getattr(object, hook, None) for hook in hooks)


def _set_attributes(instance: object, attributes: dict[str, Any]) -> None:
    vars(instance).update(attributes)


def _shared_class(number: int) -> type:
    raise pickle.UnpicklingError(f"class {number} is known only to the channel that sent it")
