"""A graph that runs on the CPU is one that DALI accepts for a GPU, with its moves between them."""

import subprocess
import sys
from contextlib import closing, contextmanager

import gpu_form
import numpy as np
import pytest
from nvidia import dali
from nvidia.dali import fn, ops, types
from nvidia.dali.tensors import TensorListCPU

from dali_adapters.core import Loader, Pipeline, pipeline_def, vision
from dali_adapters.core._arrays.buffers import Buffers
from dali_adapters.core._collate.collator import Collator
from dali_adapters.core._dali import availability, internals
from dali_adapters.core._dali.graph import outputs, runner
from dali_adapters.core._dali.graph.stage import Graph, GraphStage
from dali_adapters.core._stats import Timers
from dali_adapters.core._threads import Workers

FUNCTION = "DLTensorPythonFunctionImpl"
FIELD = np.ones((8, 8, 3), np.uint8)


def branch(image, field):
    if fn.reductions.mean(image) > 100:
        image = fn.flip(image)
    return image


def logic(image, field):
    level = fn.reductions.mean(image)
    if (level > 3 and field[0, 0, 0] > 1) or not level > 7:
        field = fn.flip(image)
    return field


def nested(image, field):
    if field[0, 0, 0] > 0:
        if fn.reductions.max(image) > 3:
            image = fn.rotate(image, angle=fn.reductions.mean(image), keep_size=True)
        else:
            image = fn.cat(image, field)
    return image


def function(image, field):
    return fn.python_function(image, function=np.asarray)


def dl_function(image, field):
    return fn.dl_tensor_python_function(image, function=lambda batch: batch)


# Each works on decoded pixels and a CPU field, and has an operator that must be on this device.
GRAPHS = {
    "a CPU input": (fn.cat, "Cat", "gpu"),
    "a CPU input first": (lambda image, field: fn.stack(field, image), "Stack", "gpu"),
    "input sets": (lambda image, field: fn.cat(*fn.flip([image, field])), "Flip", "gpu"),
    "an argument": (lambda x, _: fn.rotate(x, angle=fn.reductions.mean(x)), "Rotate", "gpu"),
    "an index": (lambda image, field: field[image[0, 0, 0] // 32], "_TensorSubscript", "cpu"),
    "a shape": (
        lambda x, _: fn.reshape(x, fn.cast(x[0, 0], dtype=types.INT32) * 0 + [3, 8, 8]),
        "Reshape",
        "gpu",
    ),
    "no GPU version": (lambda image, _: fn.zeros_like(image), "ZerosLike", "cpu"),
    "an object for the CPU": (lambda image, _: ops.Flip()(image), "Flip", "cpu"),
    "a function": (function, FUNCTION, "cpu"),
    "a DLPack function": (dl_function, FUNCTION, "cpu"),
    "a branch": (branch, "Flip", "gpu"),
    "and, or and not": (logic, "_conditional__Not_", "cpu"),
    "nested branches": (nested, "Cat", "gpu"),
}


def devices(operators, name):
    return [operator.device for operator in operators if operator.schema.Name() == name]


def decoders(operators):
    return [op for op in operators if op.schema.Name().startswith("decoders__Image")]


@pytest.fixture
def sample(picture, encode):
    return {"image": encode(picture()), "field": FIELD}


@pytest.mark.parametrize("case", GRAPHS)
def test_what_follows_a_decode_runs_on_both_devices(case, sample):
    rest, name, device = GRAPHS[case]

    def graph(sample):
        return rest(vision.decode(sample["image"], 8), sample["field"])

    def define():
        return graph({key: fn.external_source(name=key) for key in sample})

    assert len(next(iter(Loader([sample], graph=graph, batch_size=1, device="cpu")))) == 1
    in_loader = gpu_form.of_loader(graph, Collator()([sample], [0]))
    in_pipeline = gpu_form.of_pipeline(define, conditionals=True)
    for operators in (in_loader, in_pipeline):
        assert [decoder.device for decoder in decoders(operators)] == ["mixed"]
        assert device in devices(operators, name)
        assert "gpu" not in devices(operators, FUNCTION)


def operators_in(module):
    for name, value in vars(module).items():
        if internals.operators.schema_of(value):
            yield value
        elif getattr(value, "__name__", None) == f"{module.__name__}.{name}" and name[0] != "_":
            yield from operators_in(value)


def test_every_operator_for_the_cpu_takes_an_input_from_the_gpu(recwarn):
    batch, checked = Collator()([FIELD], [0]), 0
    for operator in operators_in(fn):
        schema = internals.operators.schema_of(operator)
        if "cpu" not in schema.GetSupportedBackends():
            continue
        count = min(max(schema.MinNumInput(), 2), schema.MaxNumInput())

        def graph(field, operator=operator, count=count):
            return operator(*[field] * (count - 1), field.gpu())

        try:
            gpu_form.of_loader(graph, batch, gpu=None)
        except (RuntimeError, TypeError, ValueError):  # It needs arguments, or takes no input.
            continue
        checked += bool(gpu_form.of_loader(graph, batch))
    assert checked > 80


def test_a_function_gets_gpu_arrays_where_it_asks_for_them_and_in_existing_code(sample):
    def asking(sample):
        image = vision.decode(sample["image"], 8)
        return fn.dl_tensor_python_function(image, function=list, device="gpu")

    def existing():
        image = fn.decoders.image(fn.external_source(name="x"), device="mixed")
        return fn.dl_tensor_python_function(image, function=list)

    assert devices(gpu_form.of_loader(asking, Collator()([sample], [0])), FUNCTION) == ["gpu"]
    assert devices(gpu_form.of_pipeline(existing), FUNCTION) == ["gpu"]


@pytest.mark.parametrize("factory", [pipeline_def, dali.pipeline_def])
@pytest.mark.parametrize(
    ("device_id", "device"), [(None, "mixed"), (1, "mixed"), (types.CPU_ONLY_DEVICE_ID, "cpu")]
)
def test_a_pipeline_with_no_device_id_decodes_on_the_current_gpu(
    monkeypatch, factory, device_id, device
):
    @factory(batch_size=1, num_threads=1, device_id=device_id)
    def graph():
        return vision.decode(fn.external_source(name="x"), 8)

    monkeypatch.setattr(availability, "has_gpu", lambda: True)
    pipeline = graph()
    pipeline._device_id = None
    assert [decoder.device for decoder in decoders(gpu_form.accepted(pipeline))] == [device]


def test_the_gpus_decoder_takes_tuning_options_and_the_cpu_ignores_them(sample):
    def graph(sample):
        return vision.decode(sample["image"], 8, decoder_options={"hw_decoder_load": 0.8})

    [decoder] = decoders(gpu_form.of_loader(graph, Collator()([sample], [0])))
    assert decoder.arguments["hw_decoder_load"] == 0.8
    assert len(list(Loader([sample], graph=graph, batch_size=1, device="cpu"))) == 1


@pytest.mark.parametrize(("gpu", "threads"), [(0, 16), (None, 128)])
def test_the_threads_that_each_hold_gpu_memory_are_bounded(gpu, threads):
    graph = Graph(fn.copy, 1, 0, (), debug=False)
    assert GraphStage(graph, gpu, Workers(128), Buffers(), Timers())._runner._threads == threads


def test_outputs_are_copied_with_the_loaders_own_gpu_current(monkeypatch):
    """A CPU output that a GPU operator reads is pinned, and so is DALI's copy of it."""
    current, copied_on = [], []

    @contextmanager
    def on_device(gpu):
        current.append(gpu)
        yield
        current.pop()

    def copy(*arguments):
        copied_on.extend(gpu for gpu in current if gpu is not None)
        return TensorListCPU(*arguments)

    def without_gpu(rows, threads, gpu, **options):
        return internals.pipelines.LeanPipeline(rows, threads, None, **options)

    monkeypatch.setattr(internals.cuda, "on_device", on_device)
    monkeypatch.setattr(outputs, "TensorListCPU", copy)
    monkeypatch.setattr(runner, "LeanPipeline", without_gpu)
    graph = Graph(fn.copy, 2, 0, (), debug=False)
    with closing(GraphStage(graph, 3, Workers(0), Buffers(), Timers())) as stage:
        batch = stage.finish(stage.start(Collator()([5, 6], [0, 1]), 0, 0, 2), keep=[1])
    assert (batch.columns[0].tolist(), copied_on) == ([6], [3])


# The standing check must be able to fail.


def refused_on_a_gpu(node):
    return node.gpu() if node.gpu().device == "cpu" else fn.cat()


@pytest.mark.parametrize("kind", ["loader", "pipeline_def", "define_graph"])
def test_the_standing_check_takes_in_each_kind_of_graph(_graph_recorder, kind):
    def define():
        return refused_on_a_gpu(fn.external_source(iter([[FIELD]])))

    if kind == "loader":
        list(Loader([1], graph=refused_on_a_gpu, batch_size=1, device="cpu"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(availability, "has_gpu", lambda: False)
        if kind == "pipeline_def":
            pipeline_def(define, batch_size=1, num_threads=1)().build()
        if kind == "define_graph":
            type("Net", (Pipeline,), {"define_graph": lambda _: define()})(1, 1).build()
    with pytest.raises(AssertionError, match="for the CPU, but not for a GPU"):
        _graph_recorder.check()


@pytest.mark.parametrize("case", ["a CPU input", "no GPU version"])
def test_the_standing_check_refuses_a_graph_that_lacks_its_moves(case):
    with pytest.raises((AssertionError, RuntimeError), match=r"incompatible device|no version"):
        with dali.Pipeline(1, 1) as pipeline:
            field = fn.external_source(name="x")
            pipeline.set_outputs(GRAPHS[case][0](field.gpu(), field))
        gpu_form.accepted(pipeline)


def test_the_standing_check_takes_in_an_example_that_runs_as_a_program(tmp_path):
    (tmp_path / "examples").mkdir()
    (tmp_path / "examples/new.py").write_text(
        "from dali_adapters.core import Loader\n"
        "graph = lambda x: {'cpu': x}[x.gpu().device]\n"
        "list(Loader([1], graph=graph, batch_size=1, device='cpu'))\n"
    )
    command = [sys.executable, tmp_path / "examples/new.py"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, "but not for a GPU" in result.stderr) == (1, True)
