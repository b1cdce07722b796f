"""Operators that run outside a pipeline, and their schemas."""

import numpy as np
from nvidia.dali import Pipeline, backend, backend_impl, fn, types
from nvidia.dali.experimental import dynamic
from nvidia.dali.experimental.dynamic import _op_builder, _ops
from nvidia.dali.tensors import TensorListCPU

from dali_adapters.core._dali import internals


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
    assert internals.operators.tensor_list_of(
        dynamic._shape(dynamic.as_batch(batch))
    ).as_array().tolist() == [[3], [3]]
    assert fn.resize._schema_name == dynamic.resize._schema_name == "Resize"
    assert backend.TryGetSchema("ImageDecoder").DeprecatedInFavorOf() == "decoders__Image"
    assert (
        internals.operators.present_name(internals.operators.schema_of(fn.image_decoder))
        == "decoders.image"
    )
    assert isinstance(types.Constant(1), types.ScalarConstant)
    assert internals.operators.narrowed(np.ones(1)).dtype == np.float32


def test_a_schema_tells_an_operators_traits():
    schema = backend.TryGetSchema("Jitter")
    assert (schema.Name(), schema.OperatorName(), schema.IsStateful()) == ("Jitter", "Jitter", True)
    assert list(schema.GetSupportedBackends()) == ["gpu"]
    reader, jitter = (
        internals.operators.traits_of(internals.operators.schema_of(f))
        for f in (fn.readers.file, fn.jitter)
    )
    assert reader == ("readers__File", "File", True, False, True, True)
    assert jitter == ("Jitter", "Jitter", True, True, True, False)


def test_an_operator_of_dynamic_mode_takes_constants_when_it_is_made():
    kind, batch = dynamic.coord_transform._op_class, dynamic.as_batch(np.float32([[[1, 2]]]))
    assert kind._schema.IsTensorArgument("M") and "M" in kind._schema.GetArgumentNames()
    assert kind._schema.GetArgumentType("M") in types._vector_types
    assert _op_builder._scalar_decay(dynamic.float32) == types.FLOAT
    assert _ops._infer_batch_size(batch) == 1
    device, backend = _op_builder._resolve_backend(kind, None, [batch])
    swapped = kind(1, device=device, _backend=backend, M=[0, 1, 1, 0])(batch, batch_size=1)
    assert internals.operators.tensor_list_of(swapped).as_array().tolist() == [[[2, 1]]]
