"""These tests use every DALI internal that we do, so that an upgrade fails loudly here."""

import pytest
from nvidia.dali import Pipeline


@pytest.fixture
def built():
    def build(graph, batch_size=2, **options):
        with Pipeline(batch_size, options.pop("threads", 1), **options) as pipe:
            pipe.set_outputs(graph())
        pipe.build()
        return pipe

    return build


@pytest.fixture
def first():
    return lambda pipe: pipe.run()[0].as_array().tolist()
