"""In an environment with this adapter alone, the other frameworks are named, not imported."""

from importlib.util import find_spec

import pytest

from dali_adapters.core import Loader, convert

MODULES = {"torch": "torch", "tf": "tensorflow", "mxnet": "mxnet", "cupy": "cupy"}


def test_asking_for_a_missing_framework_names_the_extra():
    # MXNet needs an older NumPy than JAX does, so at least that is always missing.
    missing = [name for name, module in MODULES.items() if not find_spec(module)]
    assert missing
    for name in missing:
        extra = rf'pip install "dali-adapters\[{name}\]"'
        with pytest.raises(ModuleNotFoundError, match=extra):
            Loader(range(4), batch_size=2, framework=name)
        with pytest.raises(ModuleNotFoundError, match=extra):
            convert([], name)
