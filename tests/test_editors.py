"""Editors and notebooks show the arguments of each framework's `Loader`."""

import dataclasses
import importlib
import inspect
from pathlib import Path

import jedi
import pytest

from dali_adapters.core.adapter import BaseLoader

SOURCES = [str(path) for path in Path(__file__).parents[1].glob("packages/*/src")]
COMMON = list(inspect.signature(BaseLoader).parameters.values())
OWN = {"core": ["framework"], "torch": [], "jax": ["sharding"], "tf": [], "mxnet": []}


@pytest.mark.parametrize("package", OWN)
def test_an_editor_that_only_reads_the_source_completes_every_argument(package, tmp_path):
    code = f"from dali_adapters.{package} import Loader\nLoader("
    script = jedi.Script(code, project=jedi.Project(tmp_path, sys_path=SOURCES))
    offered = {each.name for each in script.complete() if each.name.endswith("=")}
    expected = [*(parameter.name for parameter in COMMON), *OWN[package]]
    assert {"batch_size", "batches", "ragged"} <= set(expected)
    assert {name[:-1] for name in offered if not name.startswith("_")} == set(expected)


@pytest.mark.parametrize("package", ["core", "torch", "jax", "tf"])
def test_the_signature_agrees_with_the_cores(package):
    loader = importlib.import_module(f"dali_adapters.{package}").Loader
    parameters = list(inspect.signature(loader).parameters.values())
    assert parameters[: len(COMMON)] == COMMON
    assert [parameter.name for parameter in parameters[len(COMMON) :]] == OWN[package]


@pytest.mark.parametrize("package", ["torch", "tf"])
def test_a_program_may_still_add_attributes_but_not_assign_to_settings(package):
    loader = importlib.import_module(f"dali_adapters.{package}").Loader([0], batch_size=1)
    loader.num_batches = 1
    del loader.num_batches
    with pytest.raises(dataclasses.FrozenInstanceError):
        loader.batch_size = 2
