"""Those stored pickles of `packages/core/tests/stored` that need pyarrow or fsspec."""

import pickle
import runpy
from pathlib import Path

import pytest

STORED = Path(__file__).parents[2] / "packages/core/tests/stored"


@pytest.mark.parametrize("name", ["parquet", "urls"])
def test_a_source_of_files_gives_its_samples_with_no_cache_left(name):
    maker = runpy.run_path(STORED / "make_source_pickles.py")
    files, pickles = pickle.loads((STORED / "sources-0.2.0.pkl").read_bytes())
    maker["write_files"](files)
    maker["upload"](files)
    pickled, samples = pickles[name]
    assert maker["plain"](pickle.loads(pickled)) == samples
