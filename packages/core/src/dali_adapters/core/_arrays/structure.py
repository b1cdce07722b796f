"""Take nested dicts, tuples, NamedTuples and dataclasses apart, and put them together again."""

import dataclasses
import threading
from collections import OrderedDict, UserDict, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from operator import itemgetter
from typing import Any

import optree

from .._limits import limits
from .copies import attributes_of, with_entries

_NAMESPACE = "dali_adapters"
_BUILT_IN = (dict, OrderedDict, defaultdict)
_known_containers: set[type] = set()
_registering = threading.Lock()


class StructureError(ValueError):
    """A value does not have the structure, type or shape that its field needs."""


class Structure:
    """The containers of a value, without its leaves.

    Lists are leaves, as in a sample or a batch. With ``lists=True`` they are containers too.
    `names` holds each leaf's dotted path, such as ``"target.boxes"``; it is ``""`` for a value
    that is a single leaf. With ``alike=True`` it holds on to `value`, and what it builds has all
    else that the containers of `value` hold, as a tokenizer's encoding does beside its fields.
    """

    _model: Any = None
    _classes: frozenset[type] = frozenset()

    def __init__(self, value: Any, *, lists: bool = False, alike: bool = False) -> None:
        self._lists = lists
        self.names = list(self._survey(value, (), ()))
        self._spec = optree.tree_structure(
            value,
            is_leaf=lambda node: not self._is_container(node),
            none_is_leaf=True,
            namespace=_NAMESPACE,
        )
        if alike and self._classes:
            self._model = value

    def __reduce__(self) -> Any:
        return _structure_for, (self._classes,), vars(self)

    def leaves(self, value: Any, what: str = "a sample") -> list[Any]:
        """The leaves of a value of this structure, in the order of `names`."""
        try:
            return self._spec.flatten_up_to(value)
        except ValueError:
            raise StructureError(self._difference(value, what)) from None

    def columns(self, samples: Sequence[Any]) -> list[Sequence[Any]]:
        """For each of `names`, that leaf of every sample."""
        spec = self._spec
        if spec.type is dict and spec.is_one_level() and set(map(type, samples)) == {dict}:
            with suppress(KeyError):
                if set(map(len, samples)) == {spec.num_leaves}:
                    return [list(map(itemgetter(key), samples)) for key in spec.entries()]
        return list(zip(*map(self.leaves, samples), strict=True))

    def build(self, leaves: Iterable[Any]) -> Any:
        """A value of this structure that holds `leaves`."""
        built = self._spec.unflatten(leaves)
        return built if self._model is None else self._like(self._model, built)

    def _like(self, model: Any, built: Any) -> Any:
        if not self._is_container(model):
            return built
        if isinstance(model, (dict, UserDict)):
            return with_entries(model, [(k, self._like(model[k], built[k])) for k in built])
        if isinstance(model, (tuple, list)):
            return getattr(model, "_make", type(model))(map(self._like, model, built))
        if isinstance(model, Mapping):
            return built
        fields = attributes_of(built)
        for name, held in attributes_of(model).items():
            kept = self._like(held, fields[name]) if name in fields else held
            object.__setattr__(built, name, kept)
        return built

    def _is_container(self, node: Any) -> bool:
        return is_container_type(type(node)) or (self._lists and type(node) is list)

    def _survey(self, node: Any, path: tuple[str, ...], parents: tuple[int, ...]) -> Iterable[str]:
        """Name the leaves, and refuse what optree would recurse into without end."""
        if not self._is_container(node):
            yield ".".join(path)
            return
        if id(node) in parents:
            raise StructureError(f"{describe('.'.join(path))} contains itself; break the cycle")
        if len(path) >= limits.max_depth:
            raise StructureError(
                f'field "{".".join(path[:3])}..." is nested more than {limits.max_depth} levels '
                "deep; flatten it, or raise dali_adapters.core.limits.max_depth"
            )
        if type(node) not in _BUILT_IN and not isinstance(node, (tuple, list)):
            self._classes |= {type(node)}
            _register(type(node))
        children, _, keys, _ = optree.tree_flatten_one_level(
            node, none_is_leaf=True, namespace=_NAMESPACE
        )
        for key, child in zip(getattr(node, "_fields", keys), children, strict=True):
            yield from self._survey(child, (*path, str(key)), (*parents, id(node)))

    def _difference(self, value: Any, what: str) -> str:
        names = Structure(value, lists=self._lists).names
        missing = [f'lacks field "{name}"' for name in self.names if name and name not in names]
        extra = [
            f'has the extra field "{name}"' for name in names if name and name not in self.names
        ]
        found = " and ".join(missing[:3] + extra[:3]) or "keeps its fields in other containers"
        return (
            f"{what} differs in structure from the first: it is a {type(value).__name__} that "
            f"{found}. Give every sample the same fields, in the same kinds of container"
        )


def is_container_type(kind: type) -> bool:
    """Whether values of type `kind` hold fields, as opposed to being one."""
    return (
        kind is tuple
        or issubclass(kind, Mapping)
        or optree.is_namedtuple_class(kind)
        or dataclasses.is_dataclass(kind)
    )


def map_fields(function: Callable[[str, Any], Any], tree: Any, *, lists: bool = False) -> Any:
    """Replace each leaf of `tree` with ``function(name, leaf)``, where name is its dotted path."""
    structure = Structure(tree, lists=lists, alike=True)
    return structure.build(map(function, structure.names, structure.leaves(tree)))


def describe(name: str) -> str:
    """How a message refers to the field called `name`."""
    return f'field "{name}"' if name else "the value"


def _structure_for(classes: Iterable[type]) -> Structure:
    """An empty structure to unpickle into, once optree knows its classes in this process too."""
    for kind in classes:
        _register(kind)
    return object.__new__(Structure)


def _register(kind: Any) -> None:
    """Teach optree, in our namespace alone, about a dataclass or a kind of mapping."""
    with _registering:
        if kind in _known_containers:
            return
        split, join = _mapping_parts(kind) if issubclass(kind, Mapping) else _dataclass_parts(kind)
        optree.register_pytree_node(kind, split, join, namespace=_NAMESPACE)
        _known_containers.add(kind)


_Parts = tuple[Callable[[Any], Any], Callable[[Any, Any], Any]]


def _dataclass_parts(kind: type) -> _Parts:
    names = tuple(field.name for field in dataclasses.fields(kind))

    def join(_: None, values: Sequence[Any]) -> Any:
        # Without __init__: a __post_init__ written for one sample must not run on a batch.
        instance: Any = object.__new__(kind)
        for name, value in zip(names, values, strict=True):
            object.__setattr__(instance, name, value)
        return instance

    return lambda instance: ([getattr(instance, name) for name in names], None, names), join


def _mapping_parts(kind: type) -> _Parts:
    def split(mapping: Mapping[Any, Any]) -> Any:
        return list(mapping.values()), tuple(mapping), tuple(mapping)

    def join(keys: Sequence[Any], values: Sequence[Any]) -> Any:
        items = dict(zip(keys, values, strict=True))
        try:
            rebuilt = kind(items)
        except TypeError:
            return items
        return rebuilt if list(rebuilt) == list(keys) else items

    return split, join
