"""Worker processes map the files that the loader's process has mapped."""

import dataclasses
import sys
from pathlib import Path

import cloudpickle
import numpy as np
import pytest

from dali_adapters.core import Loader, columns

# Worker processes cannot import a test module.
cloudpickle.register_pickle_by_value(sys.modules[__name__])

VALUES = np.arange(4096 * 4).reshape(8, -1)


@dataclasses.dataclass
class Table:
    whole: np.ndarray
    strided: np.ndarray


@pytest.fixture
def path(tmp_path):
    np.save(tmp_path / "values.npy", VALUES)
    return tmp_path / "values.npy"


def in_a_process(source, read):
    with Loader(source, read=read, batch_size=8, processes=True, workers=1) as loader:
        [batch] = loader
    return batch


@pytest.mark.parametrize("mode", ["r", "r+"])
def test_columns_and_their_views_are_mapped_and_not_copied(path, mode):
    def read(row):
        return row.whole, row.strided, str(path) in Path("/proc/self/maps").read_text()

    mapped = np.load(path, mmap_mode=mode)
    whole, strided, is_mapped = in_a_process(columns(Table(mapped, mapped[::-1, 5::3])), read)
    assert np.array_equal(whole, VALUES)
    assert np.array_equal(strided, VALUES[::-1, 5::3])
    assert is_mapped.all()


def test_a_worker_cannot_write_to_the_file(path):
    def read(row):
        row += 1
        return row

    assert np.array_equal(in_a_process(list(np.load(path, mmap_mode="r+")), read), VALUES + 1)
    assert np.array_equal(np.load(path), VALUES)


def test_a_map_that_differs_from_its_file_is_copied(path):
    edited, replaced = np.load(path, mmap_mode="c"), np.load(path, mmap_mode="r")
    edited += 1
    assert np.array_equal(in_a_process(edited, None), VALUES + 1)
    path.unlink()
    np.save(path, -VALUES)
    assert np.array_equal(in_a_process(replaced, None), VALUES)
