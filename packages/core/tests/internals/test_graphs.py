"""A graph's dependencies and conditionals."""

import numpy as np
import pytest
from nvidia import dali
from nvidia.dali import Pipeline, fn

from dali_adapters.core._dali import internals


def test_sinks_and_dependencies_are_found():
    with Pipeline(1, 1) as pipe:
        x = fn.external_source(name="x")
        kept = fn.copy(x, name="kept", preserve=True)
        y = fn.copy(fn.copy(x, name="a"), name="b")
    assert [node.name for node in pipe._sinks] == [
        node.name for node in internals.graphs.sinks(pipe)
    ]
    assert internals.graphs.sinks(pipe)[0] is kept
    assert internals.graphs.operator_order([y, kept]) == ["x", "a", "b", "kept"]
    assert internals.graphs.operator_names([y]) == {"x", "a", "b"}


def branching(x):
    if x > 0:
        x = x * 10
    return x


def test_conditionals_can_be_turned_on_for_an_existing_pipeline(first):
    with Pipeline(2, 1) as pipe:
        x = fn.external_source(lambda: np.array([0, 1]))
        with pytest.raises(TypeError) as raised:
            branching(x)
        assert internals.graphs.needs_conditionals(raised.value)
        assert not internals.graphs.needs_conditionals(TypeError("other"))
        assert pipe._definition_frame_start > 0
        converted = internals.graphs.with_conditionals(pipe, branching)
        internals.graphs.register_nodes([x, "not a node"])
        pipe.set_outputs(internals.graphs.call_graph(pipe, converted, x))
    assert first(pipe) == [0, 10]


def test_the_condition_stack_is_deeper_inside_a_branch():
    seen = []

    @dali.pipeline_def(batch_size=1, num_threads=1, device_id=None, enable_conditionals=True)
    def pipeline():
        x = fn.random.coin_flip()
        seen.append(
            (Pipeline.current()._condition_stack.stack_depth(), internals.graphs.inside_branch())
        )
        if x:
            seen.append(internals.graphs.inside_branch())
        return x

    pipeline()
    assert seen == [(1, False), True]
