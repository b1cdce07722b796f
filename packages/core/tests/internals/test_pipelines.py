"""A pipeline's private state and backend, and that of its sources and iterator."""

import ctypes
import gc
import json
import warnings

import numpy as np
import pytest
from nvidia import dali
from nvidia.dali import Pipeline, fn, ops
from nvidia.dali._utils import external_source_impl
from nvidia.dali.tensors import TensorListCPU

from dali_adapters.core._dali import internals
from dali_adapters.core._dali.dropin.debug.seeds import operator_seeds
from dali_adapters.core._dali.internals.pipelines import QuietPipeline

pytestmark = pytest.mark.filterwarnings("ignore:Please set `reader_name`")


def test_an_external_source_keeps_its_arguments(built):
    pipe = built(lambda: fn.external_source([np.ones((1, 1))], cycle="raise", layout="W"))
    (instance,) = pipe._ops
    assert isinstance(instance._op, ops.ExternalSource)
    assert (instance._layout, instance._op._repeat_last) == ("W", False)
    assert instance._outputs is instance.outputs
    assert pipe._input_callbacks == pipe._seq_input_callbacks == [instance._group]
    assert (pipe._parallel_input_callbacks, pipe._py_pool) == ([], None)
    assert [pipe._run_input_callbacks()[1] for _ in range(2)] == [True, False]
    assert instance._callback is instance._group.callback
    assert instance._group.source_desc.kind == external_source_impl.SourceKind.ITERABLE
    assert internals.sources.sources(pipe)[0][1:] == ("raise", False, False, True, False)


def test_a_pipeline_counts_its_epoch_in_these_attributes(built):
    def state():
        return pipe._first_iter, pipe._last_iter, pipe._batches_to_consume, pipe._epoch_idx

    pipe = built(lambda: fn.external_source([np.ones((1, 1))]))
    assert (pipe._built, pipe._backend_prepared, pipe._deserialized) == (True, True, False)
    assert (len(pipe._graph_out), pipe._checkpoint) == (1, None)
    assert state() == (True, False, 0, 0)
    pipe.schedule_run()
    assert state() == (False, True, 1, 0)
    pipe.outputs()
    pipe.reset()
    assert state() == (True, False, 0, 1)


def test_the_backend_takes_a_batch_or_samples_with_a_stream(built, first):
    pipe = built(lambda: fn.external_source(name="x"), prefetch_queue_depth=1)
    batch = TensorListCPU(np.array([1, 2]))
    pipe._pipe.SetExternalTLInput("x", batch, ctypes.c_void_p(0), False)
    pipe._pipe.SetExternalTensorInput("x", [batch[1]], None, False)
    assert (first(pipe), first(pipe)) == ([1, 2], [2])


@pytest.mark.parametrize("data", [np.array([[1], [2]]), [np.array([1]), np.array([2])]])
def test_a_lean_pipeline_takes_runs_ahead_and_leaves_no_garbage(data):
    with internals.pipelines.LeanPipeline(2, 1, None) as pipe:
        pipe.set_outputs(fn.external_source(name="x", no_copy=True))
    pipe.build()
    gc.collect()
    kept = list(map(internals.pipelines.host_batch, (data, data[1:], data, data[:1])))
    for batch in kept:
        pipe.launch({"x": batch})
    outputs = [pipe.collect()[0].as_array().tolist() for _ in kept]
    assert outputs == [[[1], [2]], [[2]], [[1], [2]], [[1]]]
    assert gc.collect() == 0
    assert all(map(callable, (pipe._pipe.Run, pipe._pipe.Outputs, pipe._shutdown)))
    pipe.shut_down()
    assert pipe._pipe is None


@pytest.mark.parametrize("deserialized", [False, True])
def test_a_pipeline_can_be_shut_down_and_built_again_from_a_checkpoint(deserialized, built, first):
    pipe = built(fn.random.uniform, enable_checkpointing=True)
    if deserialized:
        pipe = Pipeline.deserialize(pipe.serialize(), enable_checkpointing=True)
    first(pipe)
    checkpoint, expected, old = pipe.checkpoint(), first(pipe), pipe._pipe
    assert callable(old.Shutdown) and callable(old.SerializeToProtobuf)
    internals.pipelines.restore(pipe, checkpoint)
    assert (first(pipe), pipe._pipe is old) == (expected, False)


def test_an_abandoned_pipeline_has_no_backend_to_shut_down(built):
    pipe = built(fn.random.uniform)
    native = pipe._pipe
    internals.pipelines.abandon(pipe)
    assert pipe._pipe is None
    native.Shutdown()


def test_a_pipeline_def_is_marked():
    assert dali.pipeline_def(lambda: None)._is_pipeline_def is True


def test_nvidias_iterator_counts_in_these_attributes(built):
    pipe = built(fn.random.uniform, enable_checkpointing=True)
    counter = internals.iterator.EpochCounter([pipe], 3, None, False, "FILL", True)
    assert counter._last_batch_policy.name == "FILL"
    assert (counter._counter, counter._size, counter._enable_checkpointing) == (0, 3, True)
    for _ in range(2):
        counter.take()
        counter.advance()
    assert (counter.overrun, counter._ever_consumed) == (1, True)
    assert json.loads(counter._save_state())["_counter"] == 4
    with pytest.raises(StopIteration):
        counter.take()


@pytest.mark.parametrize("seed", [0, 12, 2**32 + 12])
def test_a_pipeline_deals_its_operators_the_seeds_of_seed_seq(seed, built, first):
    def three(seeds):
        return lambda: fn.stack(*[fn.random.uniform(seed=own) for own in seeds])

    assert first(built(three([None] * 3), seed=seed)) == first(
        built(three(operator_seeds(seed)[:3]))
    )


def test_the_pipelines_seed_is_cut_to_32_bits(built, first):
    assert first(built(fn.random.uniform, seed=5)) == first(
        built(fn.random.uniform, seed=2**32 + 5)
    )


def test_a_serialized_pipeline_keeps_its_device_in_field_8(built):
    assert internals.pipelines.without_device(b"") in built(fn.random.uniform).serialize()


@pytest.mark.parametrize(("kind", "warns"), [(Pipeline, True), (QuietPipeline, False)])
def test_only_a_stock_pipeline_warns_of_libraries_that_it_may_not_need(kind, warns, monkeypatch):
    monkeypatch.setattr(dali.backend, "cuda_checked", False)
    monkeypatch.setattr(dali.backend, "GetNppVersion", lambda: -1)
    monkeypatch.setattr(dali.backend.Pipeline, "requires_gpu", lambda pipe: True)
    with kind(1, 1) as pipe:
        pipe.set_outputs(fn.random.uniform())
    pipe._build_graph()
    with warnings.catch_warnings(record=True) as caught:
        pipe._init_pipeline_backend()
    assert any("NPP" in str(warning.message) for warning in caught) == warns
    assert dali.backend.cuda_checked == warns
