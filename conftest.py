"""In every environment, each graph that a test defines must also pass as a graph for a GPU."""

import os
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

_FOLDER = str(Path(__file__).parent / "tests/gpu_form")
sys.path.append(_FOLDER)


@pytest.fixture(scope="session")
def _graph_recorder():
    if not (find_spec("nvidia") and find_spec("nvidia.dali")):
        yield None
        return
    import gpu_form

    with pytest.MonkeyPatch.context() as patch:
        # Its sitecustomize.py does the same for the examples and pages that run as programs.
        patch.setenv("PYTHONPATH", _FOLDER, prepend=os.pathsep)
        yield gpu_form.Recorder()


@pytest.fixture(autouse=True)
def _check_gpu_forms(_graph_recorder):
    yield
    if _graph_recorder:
        _graph_recorder.check()
