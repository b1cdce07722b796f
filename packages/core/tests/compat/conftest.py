import io

import numpy as np
import pytest
from PIL import Image

from dali_adapters.core._dali import availability
from dali_adapters.core._dali.eager import operators


@pytest.fixture(autouse=True)
def without_gpu(monkeypatch):
    """These tests check the CPU path, also on a machine that has a GPU."""
    monkeypatch.setattr(availability, "has_gpu", lambda: False)
    monkeypatch.setattr(operators, "gpu_count", lambda: 0)


@pytest.fixture(scope="session")
def jpegs(tmp_path_factory):
    """The `files` and `labels` arguments for 10 small JPEGs, labelled 0 to 9."""
    root = tmp_path_factory.mktemp("jpegs")
    rng = np.random.default_rng(0)
    for index in range(10):
        encoded = io.BytesIO()
        pixels = rng.integers(256, size=(24 + index, 32, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(encoded, "JPEG")
        (root / f"{index}.jpg").write_bytes(encoded.getvalue())
    return {"files": [str(root / f"{i}.jpg") for i in range(10)], "labels": list(range(10))}


@pytest.fixture
def values():
    """Gives the samples of a TensorList as nested lists."""
    return lambda batch: [np.asarray(batch[row]).tolist() for row in range(len(batch))]
