"""Find an adapter by its name, or by the type of one of its arrays."""

import sys
from functools import cache, lru_cache
from importlib.metadata import EntryPoint, entry_points

from .adapter import Adapter

_GROUP = "dali_adapters.frameworks"
_BUILT_IN = {
    "numpy": f"{__package__}.numpy:NumPyAdapter",
    "cupy": f"{__package__}.cupy:CuPyAdapter",
}
_EXTRAS = ("torch", "jax", "tf", "mxnet", "cupy")
# Top-level modules whose adapter goes by another name.
_ALIASES = {"tensorflow": "tf", "jaxlib": "jax"}

_loaded: dict[str, Adapter] = {}


def get_adapter(name: str) -> Adapter:
    """The adapter registered as `name`. Imports its framework."""
    if name in _loaded:
        return _loaded[name]
    install = f'run: pip install "dali-adapters[{name}]"'
    if name not in _registered():
        if name in _EXTRAS:
            raise ModuleNotFoundError(f'the adapter for "{name}" is not installed; {install}')
        known = ", ".join(sorted({*_registered(), *_EXTRAS}))
        raise ValueError(f"unknown framework {name!r}; choose one of {known}")
    try:
        adapter: Adapter = _registered()[name].load()()
    except ModuleNotFoundError as error:
        if name not in _EXTRAS:
            raise
        raise ModuleNotFoundError(f'framework "{name}" needs {error.name}; {install}') from error
    _loaded[name] = adapter
    adapter_for.cache_clear()
    return adapter


def framework_names() -> list[str]:
    """The names of the installed adapters."""
    return sorted(_registered())


def framework_hint(kind: type) -> str | None:
    """The framework that defines `kind` or one of its bases, whether or not it has an adapter."""
    names = (framework_of_module(base.__module__) for base in kind.__mro__)
    return next((name for name in names if name in _registered() or name in _EXTRAS), None)


@lru_cache(maxsize=256)
def adapter_for(kind: type) -> Adapter | None:
    """The adapter whose arrays have the type `kind`.

    Only a framework that defined the type is loaded, so this never imports a new one.
    """
    name = framework_hint(kind)
    if name in _registered():
        get_adapter(name)
    owners = (a for a in list(_loaded.values()) if issubclass(kind, a.array_types))
    return next(owners, None)


def imported_adapters() -> list[Adapter]:
    """The adapters of the frameworks that this process has already imported."""
    modules = sys.modules.keys() & {*_registered(), *_ALIASES}
    imported = {framework_of_module(module) for module in modules}
    return [get_adapter(name) for name in _registered() if name in imported]


def framework_of_module(module: object) -> str:
    """The name that the adapter for a module's arrays would have."""
    package = str(module).partition(".")[0]
    return _ALIASES.get(package, package)


@cache
def _registered() -> dict[str, EntryPoint]:
    built_in = {name: EntryPoint(name, target, _GROUP) for name, target in _BUILT_IN.items()}
    return {point.name: point for point in entry_points(group=_GROUP)} | built_in
