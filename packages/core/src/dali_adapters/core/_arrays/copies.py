"""Copies of a sample that no later edit of the original reaches."""

import array
import copy
import dataclasses
from collections import UserDict, UserList, deque
from collections.abc import Callable, Iterable
from functools import lru_cache
from types import MappingProxyType, MemberDescriptorType
from typing import Any, TypeVar

import numpy as np

from .registry import adapter_for

T = TypeVar("T")

IMMUTABLE = frozenset({str, bytes, int, float, bool, type(None)})
ENDLESS = "it contains itself or is nested too deep; flatten it"


def detach(value: Any) -> Any:
    """A copy of the arrays and containers in `value`. Other objects are shared."""
    try:
        return rebuilt(value, copy_of_array)
    except RecursionError:
        raise ValueError(ENDLESS) from None


def rebuilt(value: Any, leaf: Callable[[Any], Any]) -> Any:
    """`value` in new containers of the same classes, with `leaf` applied to all that may change."""
    kind: type = type(value)
    if kind in IMMUTABLE:
        return value
    if kind is dict:
        return {key: rebuilt(item, leaf) for key, item in value.items()}
    if kind is list or kind is tuple:
        return kind([item if type(item) in IMMUTABLE else rebuilt(item, leaf) for item in value])
    return _rebuilder(kind)(value, leaf)


def copy_of_array(value: Any) -> Any:
    """A copy that holds only its own values, if `value` is an array or a buffer; else `value`."""
    kind: type = type(value)
    if kind is np.ndarray and not value.dtype.hasobject:
        return value.copy("K")
    if adapter := adapter_for(kind):
        return adapter.copy(value)
    if kind is memoryview:
        return value if type(value.obj) is bytes else np.array(value).data
    if isinstance(value, (set, bytearray, array.array)):
        return copy.copy(value)
    return value


def with_entries(container: T, entries: Iterable[tuple[Any, Any]]) -> T:
    """A mapping or sequence like `container`, with its attributes, in which `entries` are set."""
    twin: Any = copy.copy(container)
    if not isinstance(twin, (dict, list)):  # Its entries are in an attribute, which both now hold.
        twin = with_attributes(twin, _copy_of_container)
    for key, item in entries:
        twin[key] = item
    result: T = twin
    return result


def with_attributes(instance: T, change: Callable[[Any], Any]) -> T:
    """A copy of `instance` with `change` applied to each attribute."""
    twin = copy.copy(instance)
    for name, held in attributes_of(twin).items():
        object.__setattr__(twin, name, change(held))
    return twin


def attributes_of(instance: object) -> dict[str, Any]:
    """What `instance` holds in its ``__dict__`` and its slots."""
    kind: type = type(instance)
    slots = {name: getattr(instance, name) for name in _slots(kind) if hasattr(instance, name)}
    return {**slots, **getattr(instance, "__dict__", {})}


@lru_cache(maxsize=256)
def _rebuilder(kind: type) -> Callable[[Any, Callable[[Any], Any]], Any]:
    if issubclass(kind, tuple) and (make := getattr(kind, "_make", None)):
        return lambda value, leaf: make(rebuilt(item, leaf) for item in value)
    if issubclass(kind, (dict, UserDict)):
        return lambda value, leaf: with_entries(value, _each(value.items(), leaf))
    if kind is MappingProxyType:
        return lambda value, leaf: MappingProxyType(rebuilt(dict(value), leaf))
    if issubclass(kind, (list, UserList, deque)):
        return lambda value, leaf: with_entries(value, _each(enumerate(value), leaf))
    if dataclasses.is_dataclass(kind):
        return lambda value, leaf: with_attributes(value, lambda held: rebuilt(held, leaf))
    return lambda value, leaf: leaf(value)


def _each(entries: Iterable[tuple[Any, Any]], leaf: Callable[[Any], Any]) -> list[tuple[Any, Any]]:
    return [(key, rebuilt(item, leaf)) for key, item in entries]


def _copy_of_container(value: object) -> object:
    return copy.copy(value) if isinstance(value, (dict, list)) else value


@lru_cache(maxsize=256)
def _slots(kind: type) -> list[str]:
    return [
        name
        for base in kind.__mro__
        if "__slots__" in vars(base)
        for name, member in vars(base).items()
        if isinstance(member, MemberDescriptorType)
    ]
