"""Let a worker process start without the parts of a package that reading seldom needs."""

from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

# torchvision's own import takes in these, and they take in torch's compiler: nearly half of the
# start of a worker. Its data sets and its first version of transforms use neither.
_DEFERRED = {"torchvision": ("models", "ops")}


class Deferral:
    """A finder for `sys.meta_path`, under which those parts are imported when first used."""

    def find_spec(
        self, name: str, _path: Sequence[str] | None, _target: ModuleType | None = None
    ) -> ModuleSpec | None:
        """The usual spec of such a package, with our loader."""
        spec = PathFinder.find_spec(name) if name in _DEFERRED else None
        if spec is None or type(spec.loader) is not SourceFileLoader:
            return None
        spec.loader = _Deferring(name, spec.loader.path)
        return spec


class _Deferring(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        parts, members = _DEFERRED[self.name], vars(module)

        def import_part(name: str) -> ModuleType:
            if name not in parts:
                raise AttributeError(f"module {self.name!r} has no attribute {name!r}")
            return import_module(f"{self.name}.{name}")

        # `from package import part` imports only what the package does not have yet.
        members.update(dict.fromkeys(parts), __getattr__=import_part)
        super().exec_module(module)
        for part in parts:
            if members[part] is None:
                del members[part]
