"""`doctor --gpu` passes for each framework, on the CPU."""

import json

import pytest

from dali_adapters.core._cli.main import main
from dali_adapters.core._cli.selftest.checks import CHECKS


@pytest.mark.parametrize("framework", ["numpy", "torch", "jax", "tf"])
def test_the_checks_pass_on_the_cpu(framework, capsys):
    code = main(["doctor", "--gpu", "--device", "cpu", "--framework", framework, "--json"])
    found = json.loads(capsys.readouterr().out)[framework]
    assert {name: each for name, each in found.items() if each["status"] != "ok"} == {}
    assert code == 0 and list(found) == ["device", *CHECKS, "speed"]
    assert "times stock DALI's" in found["speed"]["detail"]
