"""How DALI defines an operator."""

from pathlib import Path

from nvidia.dali import Pipeline, _conditionals, backend, fn, ops
from nvidia.dali._autograph.core import config
from nvidia.dali.ops import _registry

from dali_adapters.core._dali import internals


def test_every_way_to_call_an_operator_passes_through_operator_instance():
    seen = []
    with (
        Pipeline(1, 1) as pipe,
        internals.interception.intercept(
            pipe, internals.interception.Interception(observe=seen.append)
        ),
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
    twin = internals.interception._cpu_twin(operator)
    twin._spec.AddArg("antialias", False)
    assert (twin.device, operator.device) == ("cpu", "gpu")
    assert "Resize" in _registry.cpu_ops()
    assert "Jitter" not in _registry.cpu_ops()
    assert ops.PythonFunction(print, output_layouts="W")._output_layouts == "W"


def test_an_interception_gives_the_state_that_auto_aug_never_passes():
    from nvidia.dali.auto_aug import trivial_augment

    seeds = []

    def state(seed):
        seeds.append(seed)
        return fn.external_source()

    with (
        Pipeline(1, 1) as pipe,
        internals.interception.intercept(
            pipe, internals.interception.Interception(random_state=state)
        ),
    ):
        fn.random.uniform(), fn.random.uniform(seed=4), fn.flip(fn.external_source())
    assert seeds == [None, 4]
    folder = Path(trivial_augment.__file__).parent
    assert not any("_random_state" in file.read_text() for file in folder.rglob("*.py"))


def test_what_decides_an_operators_device_is_where_we_patch_it():
    def patched():
        return (
            ops._choose_device,
            _conditionals._ConditionStack.push_predicate,
            ops.PythonFunction.__init__,
            ops.DLTensorPythonFunction.__init__,
        )

    before, interception = patched(), internals.interception.Interception()
    with Pipeline(1, 1) as pipe, internals.interception.intercept(pipe, interception):
        assert not set(before) & set(patched())
        flip = fn.flip(fn.external_source().gpu()).source._op
    assert patched() == before
    assert isinstance(flip.device, internals.interception._Inferred)
    assert flip.schema.GetInputDevice(0, "cpu", "gpu") == "gpu"
    assert flip.schema.MaxNumInput() == 1
    assert _registry.gpu_ops() >= internals.moves._ONLY_PRETEND
    assert pipe._device_id is None


def test_autograph_passes_over_our_code_only_while_a_graph_of_ours_is_defined():
    before, interception = config.CONVERSION_RULES, internals.interception.Interception()
    with Pipeline(1, 1) as pipe, internals.interception.intercept(pipe, interception):
        assert [type(rule) for rule in config.CONVERSION_RULES[len(before) :]] == [
            config.DoNotConvert
        ]
    assert before == config.CONVERSION_RULES
