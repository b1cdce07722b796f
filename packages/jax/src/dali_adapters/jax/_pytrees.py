"""Let JAX's transformations look into the dataclasses of a batch."""

import dataclasses
import threading
from collections.abc import Iterable, Mapping
from typing import Any

from jax import tree_util

_registering = threading.Lock()


def register_dataclasses(node: Any) -> None:
    """Make a pytree node of each dataclass in `node` that is not one yet."""
    children: Iterable[Any] = ()
    if dataclasses.is_dataclass(type(node)):
        names = [field.name for field in dataclasses.fields(node)]
        with _registering:
            if tree_util.all_leaves([node]):
                _register(type(node), names)
        children = (getattr(node, name) for name in names)
    elif isinstance(node, (tuple, Mapping)):
        children = node.values() if isinstance(node, Mapping) else node
    for child in children:
        register_dataclasses(child)


def _register(kind: type, names: list[str]) -> None:
    def split(instance: Any) -> tuple[list[tuple[Any, Any]], None]:
        return [(tree_util.GetAttrKey(name), getattr(instance, name)) for name in names], None

    # jax.tree_util.register_dataclass would run a __post_init__ written for one sample on tracers.
    def join(_: None, values: Iterable[Any]) -> Any:
        instance: Any = object.__new__(kind)
        for name, value in zip(names, values, strict=True):
            object.__setattr__(instance, name, value)
        return instance

    tree_util.register_pytree_with_keys(kind, split, join)
