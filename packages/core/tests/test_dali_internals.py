"""Every DALI internal that `_graph/internals.py` uses, so that an upgrade fails loudly here."""

import ast
import ctypes
import gc
import inspect
import json
import re
from pathlib import Path

import numpy as np
import pytest
from nvidia import dali
from nvidia.dali import Pipeline, _conditionals, backend, backend_impl, fn, ops, types
from nvidia.dali import external_source as source_module
from nvidia.dali import pipeline as pipeline_module
from nvidia.dali._utils import dali_trace, external_source_impl
from nvidia.dali.experimental import dynamic
from nvidia.dali.ops import _registry
from nvidia.dali.plugin.base_iterator import _DaliBaseIterator
from nvidia.dali.tensors import TensorListCPU

from dali_adapters.core._graph import internals
from dali_adapters.core._graph.compat.debug.seeds import operator_seeds

pytestmark = pytest.mark.filterwarnings("ignore:Please set `reader_name`")

SIGNATURES = [
    (ops._OperatorInstance.__init__, "self inputs arg_inputs arguments _processed_arguments op"),
    (ops._preprocess_inputs, "inputs op_name device schema"),
    (ops._process_arguments, "schema spec kwargs operator_name"),
    (ops._instantiate_constant_node, "constant device"),
    (ops._op_name, "op_schema_name api"),
    (
        ops.PythonFunction._function_wrapper_cpu,
        "self batch_processing function num_outputs dlpack_inputs",
    ),
    (
        ops.PythonFunction._function_wrapper_gpu,
        "self batch_processing function num_outputs dlpack_inputs",
    ),
    (source_module._get_callback_from_source, "source cycle batch_info"),
    (source_module._ExternalSourceGroup.get_batch, "self pipeline batch_size epoch_idx"),
    (external_source_impl._is_generator_function, "x"),
    (external_source_impl.accepted_arg_count, "callable"),
    (pipeline_module._preprocess_pipe_object, "pipe conditionals_on args fn_kwargs"),
    (pipeline_module._preprocess_pipe_func, "func conditionals_on"),
    (pipeline_module._regroup_args, "func pipeline_def_kwargs fn_call_kwargs"),
    (pipeline_module._collect_ops, "output_nodes"),
    (Pipeline._build_graph, "self define_graph"),
    (Pipeline._feed_input, "self name data layout cuda_stream use_copy_kernel"),
    (Pipeline._iter_setup, "self"),
    (Pipeline._check_api_type_scope, "self type"),
    (_conditionals.register_data_nodes, "data_node inputs args"),
    (dali_trace.get_stack_depth, ""),
    (types._preprocess_constant_array_type, "value dtype"),
    (_DaliBaseIterator._get_outputs, "self"),
    (_DaliBaseIterator._schedule_runs, "self release_outputs"),
    (_DaliBaseIterator._advance_and_check_drop_last, "self dry_run end_iteration"),
    (_DaliBaseIterator._remove_padded, "self"),
    (_DaliBaseIterator._check_batch_size, "self outs"),
]


@pytest.mark.parametrize(("function", "names"), SIGNATURES, ids=[f.__name__ for f, _ in SIGNATURES])
def test_a_private_function_has_its_parameters(function, names):
    assert list(inspect.signature(function).parameters) == names.split()


def test_every_internal_is_named_in_this_file():
    tree = ast.parse(Path(internals.__file__).read_text())
    used = {node.attr for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
    private = {name for name in used if re.match("_[a-zA-Z]|[A-Z][a-z]", name)}
    ours = {"_instance", "_on_define", "_on_defined", "_on_feed", "_on_launch", "Lock", "Py_IncRef"}
    assert private - ours - set(re.findall(r"\w+", Path(__file__).read_text())) == set()


def built(graph, batch_size=2, **options):
    with Pipeline(batch_size, options.pop("threads", 1), **options) as pipe:
        pipe.set_outputs(graph())
    pipe.build()
    return pipe


def first(pipe):
    return pipe.run()[0].as_array().tolist()


def test_the_cuda_calls_exist():
    for call in (
        backend.SetCUDACurrentDevice,
        backend.CUDAStreamSynchronize,
        TensorListCPU._as_gpu,
    ):
        assert callable(call)
    assert isinstance(backend.IsDriverInitialized(), bool)
    assert backend.GetCUDADeviceCount() == internals.cuda_device_count() >= 0
    assert dynamic.Stream.__cuda_stream__
    assert "CUDAStreamSynchronize(self)" in inspect.getsource(dynamic.Stream.synchronize)


def test_every_way_to_call_an_operator_passes_through_operator_instance():
    seen = []
    with (
        Pipeline(1, 1) as pipe,
        internals.intercept(pipe, internals.Interception(observe=seen.append)),
    ):
        x = fn.external_source(name="x")
        ops.Rotate()(x + 1, angle=fn.random.uniform(seed=4))
    assert [op.schema.Name() for op in seen] == [
        "ExternalSource",
        "_ArithmeticGenericOp",
        "random__Uniform",
        "Rotate",
    ]
    assert (seen[2].arguments, list(seen[3].named_inputs)) == ({"seed": 4}, ["angle"])
    assert seen[3].inputs[0] is seen[1].outputs[0]


def test_an_operator_keeps_what_its_cpu_twin_is_made_from():
    operator = ops.Resize(device="gpu", size=3)
    assert (operator._device, operator._init_args["size"]) == ("gpu", 3)
    assert (operator._operator_name(), operator._internal_schema_name) == (
        "nvidia.dali.ops.Resize",
        None,
    )
    assert isinstance(operator._spec, backend.OpSpec)
    twin = internals._cpu_twin(operator)
    twin._spec.AddArg("antialias", False)
    assert (twin.device, operator.device) == ("cpu", "gpu")
    assert "Resize" in _registry.cpu_ops()
    assert "Jitter" not in _registry.cpu_ops()
    assert ops.PythonFunction(print, output_layouts="W")._output_layouts == "W"


def test_an_external_source_keeps_its_arguments():
    pipe = built(lambda: fn.external_source([np.ones((1, 1))], cycle="raise", layout="W"))
    (instance,) = pipe._ops
    assert isinstance(instance._op, ops.ExternalSource)
    assert (instance._layout, instance._op._repeat_last) == ("W", False)
    assert instance._outputs is instance.outputs
    assert pipe._input_callbacks == pipe._seq_input_callbacks == [instance._group]
    assert (pipe._parallel_input_callbacks, pipe._py_pool) == ([], None)
    assert instance._callback is instance._group.callback
    assert instance._group.source_desc.kind == external_source_impl.SourceKind.ITERABLE
    assert internals.sources(pipe)[0][1:] == ("raise", False, False, True, False)


def test_a_pipeline_counts_its_epoch_in_these_attributes():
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


def test_the_backend_takes_a_batch_or_samples_with_a_stream():
    pipe = built(lambda: fn.external_source(name="x"), prefetch_queue_depth=1)
    batch = TensorListCPU(np.array([1, 2]))
    pipe._pipe.SetExternalTLInput("x", batch, ctypes.c_void_p(0), False)
    pipe._pipe.SetExternalTensorInput("x", [batch[1]], None, False)
    assert (first(pipe), first(pipe)) == ([1, 2], [2])


@pytest.mark.parametrize("data", [np.array([[1], [2]]), [np.array([1]), np.array([2])]])
def test_a_lean_pipeline_runs_without_leaving_garbage(data):
    with internals.LeanPipeline(2, 1, None, prefetch_queue_depth=1) as pipe:
        pipe.set_outputs(fn.external_source(name="x"))
    pipe.build()
    gc.collect()
    pipe.feed("x", data)
    assert first(pipe) == [[1], [2]]
    assert gc.collect() == 0


@pytest.mark.parametrize("deserialized", [False, True])
def test_a_pipeline_can_be_shut_down_and_built_again_from_a_checkpoint(deserialized):
    pipe = built(fn.random.uniform, enable_checkpointing=True)
    if deserialized:
        pipe = Pipeline.deserialize(pipe.serialize(), enable_checkpointing=True)
    first(pipe)
    checkpoint, expected, old = pipe.checkpoint(), first(pipe), pipe._pipe
    assert callable(old.Shutdown) and callable(old.SerializeToProtobuf)
    internals.restore(pipe, checkpoint)
    assert (first(pipe), pipe._pipe is old) == (expected, False)


def test_an_abandoned_pipeline_has_no_backend_to_shut_down():
    pipe = built(fn.random.uniform)
    native = pipe._pipe
    internals.abandon(pipe)
    assert pipe._pipe is None
    native.Shutdown()


def test_sinks_and_dependencies_are_found():
    with Pipeline(1, 1) as pipe:
        x = fn.external_source(name="x")
        kept = fn.copy(x, name="kept", preserve=True)
        y = fn.copy(fn.copy(x, name="a"), name="b")
    assert [node.name for node in pipe._sinks] == [node.name for node in internals.sinks(pipe)]
    assert internals.sinks(pipe)[0] is kept
    assert internals.operator_order([y, kept]) == ["x", "a", "b", "kept"]
    assert internals.operator_names([y]) == {"x", "a", "b"}


def branching(x):
    if x > 0:
        x = x * 10
    return x


def test_conditionals_can_be_turned_on_for_an_existing_pipeline():
    with Pipeline(2, 1) as pipe:
        x = fn.external_source(lambda: np.array([0, 1]))
        with pytest.raises(TypeError) as raised:
            branching(x)
        assert internals.needs_conditionals(raised.value)
        assert not internals.needs_conditionals(TypeError("other"))
        assert pipe._definition_frame_start > 0
        converted = internals.with_conditionals(pipe, branching)
        internals.register_nodes([x, "not a node"])
        pipe.set_outputs(internals.call_graph(pipe, converted, x))
    assert first(pipe) == [0, 10]


def test_a_pipeline_def_is_marked():
    assert dali.pipeline_def(branching)._is_pipeline_def is True


def test_nvidias_iterator_counts_in_these_attributes():
    pipe = built(fn.random.uniform, enable_checkpointing=True)
    counter = internals.EpochCounter([pipe], 3, None, False, "FILL")
    assert (counter._counter, counter._size, counter._enable_checkpointing) == (0, 3, True)
    for _ in range(2):
        counter.take()
        counter.advance()
    assert (counter.overrun, counter._ever_consumed) == (1, True)
    assert json.loads(counter._save_state())["_counter"] == 4
    with pytest.raises(StopIteration):
        counter.take()


def test_a_native_operator_runs_by_itself():
    with Pipeline(2, 1):
        instance = fn.cast(fn.external_source(), dtype=types.FLOAT).source
    spec = instance.spec.copy()
    for name, value in {
        "max_batch_size": 2,
        "num_threads": 1,
        "device_id": types.CPU_ONLY_DEVICE_ID,
    }.items():
        spec.AddArg(name, value)
    native = backend_impl._Operator(spec)
    assert issubclass(dynamic.ThreadPool, backend_impl._NewThreadPool)
    threads = backend_impl._NewThreadPool(1, device_id=None)
    workspace = backend_impl._Workspace(threads._create_facade(), None)
    workspace.AddInput(TensorListCPU(np.array([1, 2])))
    native.SetupAndRun(workspace, 2)
    assert workspace.GetOutputs()[0].as_array().tolist() == [1.0, 2.0]
    assert callable(workspace.AddArgumentInput) and callable(native.GetReaderMeta)


def test_dynamic_mode_holds_a_tensor_list_and_both_modes_name_their_schemas():
    batch = TensorListCPU(np.ones((2, 3)))
    assert dynamic.as_batch(batch).evaluate()._storage is batch
    assert internals.tensor_list_of(
        dynamic._shape(dynamic.as_batch(batch))
    ).as_array().tolist() == [[3], [3]]
    assert fn.resize._schema_name == dynamic.resize._schema_name == "Resize"
    assert backend.TryGetSchema("ImageDecoder").DeprecatedInFavorOf() == "decoders__Image"
    assert internals.present_name(internals.schema_of(fn.image_decoder)) == "decoders.image"
    assert isinstance(types.Constant(1), types.ScalarConstant)
    assert internals.narrowed(np.ones(1)).dtype == np.float32


@pytest.mark.parametrize("seed", [0, 12, 2**32 + 12])
def test_a_pipeline_deals_its_operators_the_seeds_of_seed_seq(seed):
    def three(seeds):
        return lambda: fn.stack(*[fn.random.uniform(seed=own) for own in seeds])

    assert first(built(three([None] * 3), seed=seed)) == first(
        built(three(operator_seeds(seed)[:3]))
    )


def test_the_pipelines_seed_is_cut_to_32_bits():
    assert first(built(fn.random.uniform, seed=5)) == first(
        built(fn.random.uniform, seed=2**32 + 5)
    )


# The hidden `_random_state` argument

DRAWS = {
    "uniform": lambda x, **state: fn.random.uniform(shape=3, **state),
    "normal": lambda x, **state: fn.random.normal(shape=3, **state),
    "coin_flip": lambda x, **state: fn.random.coin_flip(shape=32, **state),
    "noise": lambda x, **state: fn.noise.gaussian(x, **state),
    "crop": lambda x, **state: fn.random_resized_crop(x, size=4, **state),
}
IMAGE = np.arange(16 * 16, dtype=np.uint8).reshape(16, 16, 1)


def draw(operator, rows, position=0, key=9, rest=0, **options):
    """Seven uint32 words: a 64-bit key, counter and sequence, and a phase."""
    state = np.full((rows, 7), rest, np.uint32)
    state[0] = np.array([key, 0, position * internals.RANDOM_SEQUENCE_STRIDE, 0], "<u8").view(
        "<u4"
    )[:7]

    def graph():
        images = fn.external_source(lambda: [IMAGE] * rows, layout="HWC")
        return operator(images, _random_state=fn.external_source(lambda: state))

    return first(built(graph, rows, **options))


@pytest.mark.parametrize("operator", DRAWS.values(), ids=DRAWS)
def test_a_sample_draws_by_the_key_and_its_position_alone(operator):
    whole = draw(operator, 5, seed=1)
    assert whole == draw(operator, 2, seed=2) + draw(operator, 3, position=2, threads=2)
    assert whole[0] != whole[1]
    assert whole != draw(operator, 5, key=9 + 2**32)


def test_only_the_state_of_sample_0_is_read():
    assert draw(DRAWS["uniform"], 3) == draw(DRAWS["uniform"], 3, rest=77)


def test_the_sequence_has_64_bits():
    far = 2**32 // internals.RANDOM_SEQUENCE_STRIDE
    uniform = DRAWS["uniform"]
    assert draw(uniform, 3, position=far)[2] == draw(uniform, 1, position=far + 2)[0]


def test_operators_with_one_key_draw_the_same_numbers():
    def two(x, **state):
        return fn.random.uniform(**state) - fn.random.uniform(seed=1, **state)

    assert draw(two, 2) == [0, 0]


def test_every_random_operator_takes_a_state_and_no_reader_does():
    schemas = [backend.TryGetSchema(name, True) for name in _registry._all_registered_ops()]
    seeded = [schema for schema in schemas if schema and schema.HasRandomSeedArg()]
    assert sum(schema.HasRandomStateArg() for schema in seeded) >= 23
    for schema in seeded:
        assert schema.HasRandomStateArg() != ("reader" in schema.Name().lower())


def test_an_interception_gives_the_state_that_auto_aug_never_passes():
    from nvidia.dali.auto_aug import trivial_augment

    seeds = []

    def state(seed):
        seeds.append(seed)
        return fn.external_source()

    with (
        Pipeline(1, 1) as pipe,
        internals.intercept(pipe, internals.Interception(random_state=state)),
    ):
        fn.random.uniform(), fn.random.uniform(seed=4), fn.flip(fn.external_source())
    assert seeds == [None, 4]
    folder = Path(trivial_augment.__file__).parent
    assert not any("_random_state" in file.read_text() for file in folder.rglob("*.py"))


def test_the_condition_stack_is_deeper_inside_a_branch():
    seen = []

    @dali.pipeline_def(batch_size=1, num_threads=1, device_id=None, enable_conditionals=True)
    def pipeline():
        x = fn.random.coin_flip()
        seen.append((Pipeline.current()._condition_stack.stack_depth(), internals.inside_branch()))
        if x:
            seen.append(internals.inside_branch())
        return x

    pipeline()
    assert seen == [(1, False), True]


def test_a_schema_tells_an_operators_traits():
    # Through Name, OperatorName, HasRandomSeedArg, HasRandomStateArg, IsStateful and
    # GetSupportedBackends.
    reader, jitter = (
        internals.traits_of(internals.schema_of(f)) for f in (fn.readers.file, fn.jitter)
    )
    assert reader == ("readers__File", "File", True, False, True, True)
    assert jitter == ("Jitter", "Jitter", True, True, True, False)


def test_gpu_tensors_tell_their_device_and_stream_and_take_a_layout():
    for kind in (dali.tensors.TensorGPU, dali.tensors.TensorListGPU):
        assert {"device_id", "stream", "set_layout", "as_cpu"} <= set(dir(kind))
