"""The parameters of the private functions that we call."""

import inspect

import pytest
from nvidia.dali import Pipeline, __version__, _conditionals, ops, types
from nvidia.dali import external_source as source_module
from nvidia.dali import pipeline as pipeline_module
from nvidia.dali._utils import dali_trace, external_source_impl
from nvidia.dali.plugin.base_iterator import _DaliBaseIterator

IS_2_3 = __version__.startswith("2.3.")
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
    (types._preprocess_constant_array_type, "value" if IS_2_3 else "value dtype"),
    (_DaliBaseIterator._get_outputs, "self"),
    (_DaliBaseIterator._schedule_runs, "self release_outputs"),
    (_DaliBaseIterator._advance_and_check_drop_last, "self dry_run end_iteration"),
    (_DaliBaseIterator._remove_padded, "self"),
    (_DaliBaseIterator._check_batch_size, "self outs"),
]


@pytest.mark.parametrize(("function", "names"), SIGNATURES, ids=[f.__name__ for f, _ in SIGNATURES])
def test_a_private_function_has_its_parameters(function, names):
    assert list(inspect.signature(function).parameters) == names.split()
