"""Splitting a batch by hand."""

import numpy as np
import pytest
from nvidia import dali
from nvidia.dali import fn

from dali_adapters.core._dali import internals


@pytest.mark.parametrize("flags", [[1, 0, 1], [1, 1, 1], [0, 0, 0]])
@pytest.mark.parametrize("conditionals", [False, True])
def test_each_sample_takes_one_way_and_returns_to_its_place(flags, conditionals):
    @dali.pipeline_def(
        batch_size=3, num_threads=1, device_id=None, enable_conditionals=conditionals
    )
    def pipeline():
        x, flag = fn.external_source([(np.arange(1, 4), np.array(flags))], 2, cycle=True)
        chosen, _ = internals.branches.split(x, flag)
        _, others = fn._conditional.split(x, predicate=flag)
        return internals.branches.merge(chosen * 10, -others, flag)

    expected = [10 * x if flag else -x for x, flag in enumerate(flags, 1)]
    assert pipeline().run()[0].as_array().tolist() == expected
