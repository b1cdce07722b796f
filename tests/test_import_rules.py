"""The import rules as they hold at run time. `.importlinter` checks them in the source."""

import ast
import json
import subprocess
import sys
from pathlib import Path

import pytest

PACKAGES = Path(__file__).parents[1] / "packages"
FRAMEWORKS = {"torch": "torch", "jax": "jax", "tf": "tensorflow"}
HEAVY = {*FRAMEWORKS.values(), "mxnet", "cupy", "keras", "lightning", "nvidia.dali"}

# Records the modules that an import loads, and the names that it rebinds in those loaded before.
PROBE = """
import importlib, json, os, sys, threading

def attributes():
    found = {}
    for name, module in list(sys.modules.items()):
        if name == stock or name.startswith(stock + "."):
            for key, value in list(vars(module).items()):
                found[name, key] = value
                if issubclass(type(value), type):
                    found.update({(name, key, k): v for k, v in vars(value).items()})
    return found

stock, ours, *names = sys.argv[1:]
importlib.import_module(stock)
modules, before, variables = set(sys.modules), attributes(), dict(os.environ)
threads = threading.active_count()
package = importlib.import_module(ours)
if names:
    [getattr(package, name) for name in package.__all__]
after = attributes()
print(json.dumps({
    "loaded": sorted(set(sys.modules) - modules),
    "rebound": [key for key, value in before.items() if after.get(key) is not value],
    "variables": sorted(dict(os.environ.items() ^ variables.items())),
    "threads": threading.active_count() - threads,
}))
"""
UNTOUCHED = {"rebound": [], "variables": [], "threads": 0}


def probe(folder, *arguments):
    output = subprocess.check_output([sys.executable, "-c", PROBE, *arguments], cwd=folder)
    effects = json.loads(output)
    return set(effects.pop("loaded")), effects


def adapters_in(modules):
    return {name.split(".")[1] for name in modules if name.startswith("dali_adapters.")} - {"core"}


def test_the_core_loads_no_framework_no_adapter_and_no_dali(tmp_path):
    loaded, effects = probe(tmp_path, "numpy", "dali_adapters.core")
    assert (loaded & HEAVY, adapters_in(loaded), effects) == (set(), set(), UNTOUCHED)


@pytest.mark.parametrize("adapter", FRAMEWORKS)
def test_an_adapter_loads_nothing_heavy_beyond_its_framework_and_leaves_it_alone(tmp_path, adapter):
    loaded, effects = probe(tmp_path, FRAMEWORKS[adapter], f"dali_adapters.{adapter}")
    assert (loaded & HEAVY, adapters_in(loaded), effects) == (set(), {adapter}, UNTOUCHED)


def test_the_cores_public_names_leave_stock_dali_alone(tmp_path):
    loaded, effects = probe(tmp_path, "nvidia.dali", "dali_adapters.core", "--all-names")
    assert (loaded & HEAVY, effects) == (set(), UNTOUCHED)


def imported_names(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_one_folder_holds_every_import_of_a_dali_internal():
    users = {
        path.parent.relative_to(PACKAGES).as_posix()
        for path in PACKAGES.glob("*/src/**/*.py")
        for name in imported_names(path)
        if name.startswith("nvidia.") and ("._" in name or ".backend" in name)
    }
    assert users == {"core/src/dali_adapters/core/_dali/internals"}
