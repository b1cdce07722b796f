import subprocess
import sys
import threading
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pytest
from nvidia import dali
from nvidia.dali import fn, ops, types
from nvidia.dali.auto_aug import rand_augment

from dali_adapters.core import Pipeline, pipeline_def, vision
from dali_adapters.core._dali import availability, internals

SMALL = {"batch_size": 3, "num_threads": 1, "seed": 7}


def augment(jpegs, mixed, gpu):
    encoded, labels = fn.readers.file(**jpegs)
    images = fn.decoders.image(encoded, device=mixed)
    images = fn.random_resized_crop(images, size=8, device=gpu)
    return images, labels.gpu() if gpu == "gpu" else labels


class Subclass(Pipeline):
    def __init__(self, jpegs):
        super().__init__(3, 1, 0, seed=7, set_affinity=True)
        self.read = ops.readers.File(**jpegs)
        self.decode = ops.decoders.Image(device="mixed")
        self.crop = ops.RandomResizedCrop(device="gpu", size=8)

    def define_graph(self):
        encoded, labels = self.read()
        return [self.crop(self.decode(encoded)), labels.gpu()]


def by_decorator(jpegs):
    return pipeline_def(augment)(jpegs, "mixed", "gpu", device_id=0, **SMALL)


def by_scope(jpegs):
    with Pipeline(device_id=0, **SMALL) as pipe:
        pipe.set_outputs(*augment(jpegs, "mixed", "gpu"))
    return pipe


def by_pushing(jpegs):
    pipe = Pipeline(device_id=0, **SMALL)
    Pipeline.push_current(pipe)
    pipe.set_outputs(*augment(jpegs, "mixed", "gpu"))
    Pipeline.pop_current()
    return pipe


@pytest.mark.parametrize("style", [by_decorator, by_scope, by_pushing, Subclass])
def test_a_gpu_graph_gives_the_batches_of_the_same_graph_written_for_the_cpu(style, jpegs, values):
    ours = style(jpegs)
    stock = dali.pipeline_def(augment)(jpegs, "cpu", "cpu", device_id=None, **SMALL)
    for _ in range(2):
        assert list(map(values, ours.run())) == list(map(values, stock.run()))
    assert ours.device_id is None


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_conditionals_and_auto_aug_fall_back(jpegs, values):
    def graph(mixed):
        images = fn.decoders.image(fn.readers.file(**jpegs)[0], device=mixed)
        if fn.random.coin_flip():
            images = fn.flip(images.gpu() if mixed == "mixed" else images)
        return rand_augment.rand_augment(images, n=1, m=10)

    ours = pipeline_def(graph, enable_conditionals=True, device_id=0, **SMALL)("mixed")
    stock = dali.pipeline_def(graph, enable_conditionals=True, **SMALL)("cpu")
    assert values(ours.run()[0]) == values(stock.run()[0])


def test_a_python_function_written_for_the_gpu_gets_numpy_and_keeps_its_layout(values):
    @pipeline_def(device_id=0, **SMALL)
    def graph():
        data = fn.external_source(lambda: np.ones((3, 2), np.int32), device="gpu")
        return fn.python_function(data, function=lambda x: x * 2, device="gpu", output_layouts="W")

    (out,) = graph().run()
    assert (values(out), out.layout()) == ([[2, 2]] * 3, "W")


def test_vision_decode_runs_inside_a_pipeline(jpegs):
    @pipeline_def(device_id=0, **SMALL)
    def graph():
        return vision.decode(fn.readers.file(**jpegs)[0], 8, crop="random", flip=True)

    assert graph().run()[0].as_array().shape == (3, 8, 8, 3)


def test_an_operator_with_no_cpu_version_is_named():
    with Pipeline(3, 1, 0), pytest.raises(RuntimeError, match="jitter has no CPU version"):
        fn.jitter(fn.external_source(name="x"), device="gpu")


def test_a_gpu_operator_made_outside_the_pipeline_is_explained():
    pipe = Pipeline(3, 1, 0)
    pipe.set_outputs(fn.random.uniform(device="gpu"))
    with pytest.raises(RuntimeError, match="inside `with pipe:`"):
        pipe.build()


def test_stock_pipelines_keep_their_devices_during_and_after_ours():
    def stock_devices():
        with dali.Pipeline(1, 1, 0):
            return fn.random.uniform(device="gpu").device, fn.random.uniform().gpu().device

    before, seen = (ops._OperatorInstance.__init__, dali.data_node.DataNode.gpu), []
    with pytest.raises(KeyError), Pipeline(3, 1, 0):
        seen.append(stock_devices())
        thread = threading.Thread(target=lambda: seen.append(stock_devices()))
        thread.start()
        thread.join()
        raise KeyError
    assert [*seen, stock_devices()] == [("gpu", "gpu")] * 3
    assert before == (ops._OperatorInstance.__init__, dali.data_node.DataNode.gpu)


def test_with_a_gpu_nothing_falls_back(monkeypatch):
    monkeypatch.setattr(availability, "has_gpu", lambda: True)
    with Pipeline(3, 1, device_id=2) as pipe:
        assert (fn.random.uniform(device="gpu").device, pipe.device_id) == ("gpu", 2)


@pytest.mark.parametrize(("started", "count"), [(False, 3), (True, 5)])
def test_looking_for_a_gpu_does_not_start_cuda_in_this_process(monkeypatch, started, count):
    monkeypatch.setattr(availability, "has_driver", lambda: True)
    monkeypatch.setattr(internals.cuda, "cuda_started", lambda: started)
    monkeypatch.setattr(availability, "gpu_count", lambda: 5)
    monkeypatch.setattr(availability, "_PROBE", "print(3)")
    assert availability._count_gpus() == count


class Pair(NamedTuple):
    left: Any
    right: Any


@dataclass
class Target:
    boxes: Any
    name: Any


def test_outputs_keep_their_structure_and_constants_fill_the_batch(values):
    @pipeline_def(**SMALL)
    def graph():
        x = fn.external_source([np.arange(2)], cycle=True)
        return (
            {"z": Pair(x, [x + 1, 2.5]), "a": Target(np.eye(2), "cat")},
            [1, 2],
            types.Constant(4),
        )

    tree, vector, scalar = graph().run()
    assert list(tree) == ["z", "a"]
    assert values(tree["z"].left) == [0, 1]
    assert list(map(values, tree["z"].right)) == [[1, 2], [2.5, 2.5]]
    assert values(tree["a"].boxes) == [[[1, 0], [0, 1]]] * 2
    assert tree["a"].name == ["cat", "cat"]
    assert (values(vector), values(scalar)) == ([[1, 2]] * 2, [4, 4])


def test_a_returned_namedtuple_still_unpacks_into_outputs(values):
    out = pipeline_def(lambda: Pair(1, 2), **SMALL)().run()
    assert type(out) is Pair
    assert list(map(values, out)) == [[1] * 3, [2] * 3]


@pytest.mark.parametrize(("output", "message"), [(2**40, "does not fit"), (fn.flip, "call it")])
def test_an_output_that_cannot_be_kept_is_refused(output, message):
    with pytest.raises((TypeError, ValueError), match=f'"0.bad".*{message}'):
        pipeline_def(lambda: {"bad": output}, **SMALL)()


def test_a_serialized_pipeline_runs_in_stock_dali_and_in_ours(jpegs, values):
    serialized = by_decorator(jpegs).serialize()
    for kind in (dali.Pipeline, Pipeline):
        assert values(kind.deserialize(serialized).run()[1]) == [[0], [1], [2]]


@pytest.mark.parametrize("decorated", [False, True])
def test_an_operators_error_points_at_the_line_that_made_it(decorated):
    def graph():
        return fn.decoders.image(fn.external_source(lambda: np.zeros((1, 9), np.uint8)))

    if decorated:
        pipe = pipeline_def(graph, **SMALL)()
    else:
        with Pipeline(**SMALL) as pipe:
            pipe.set_outputs(graph())
    with pytest.raises(RuntimeError, match="test_pipeline.py.* in graph") as raised:
        pipe.run()
    assert "dropin/pipeline.py" not in str(raised.value)


def test_pipelines_that_live_until_exit_print_nothing():
    script = """
import ctypes
from dali_adapters.core import eager, pipeline_def
from nvidia.dali import fn
import numpy as np

@pipeline_def(batch_size=2, num_threads=1, device_id=0)
def graph():
    return fn.python_function(fn.external_source(lambda: np.ones((2, 1))), function=lambda x: x)

pipes = [graph(), graph(debug=True)]
for pipe in pipes:
    pipe.run()
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(graph))
eager.flip(np.ones((1, 2, 2, 1)))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def serialized(jpegs, device_id, device="cpu"):
    with dali.Pipeline(3, 1) as pipe:
        encoded, labels = fn.readers.file(**jpegs)
        pipe.set_outputs(fn.decoders.image(encoded, device=device), labels)
    # DALI takes no device_id without a driver, so the message's field 8 is set here.
    return pipe.serialize() + (b"" if device_id is None else bytes([8 << 3, device_id]))


@pytest.mark.parametrize("made_for", [None, 0])
def test_a_serialized_cpu_graph_runs_whatever_gpu_is_named(jpegs, values, tmp_path, made_for):
    file = tmp_path / "graph"
    file.write_bytes(graph := serialized(jpegs, made_for))
    built = Pipeline(3, 1, device_id=0)
    built.deserialize_and_build(graph)
    for pipe in (
        built,
        Pipeline.deserialize(graph),
        Pipeline.deserialize(graph, device_id=0, set_affinity=True),
        Pipeline.deserialize(filename=str(file), device_id=1),
    ):
        assert values(pipe.run()[1]) == [[0], [1], [2]] and pipe.device_id is None


def test_a_serialized_gpu_graph_says_why_it_cannot_fall_back(jpegs):
    with pytest.raises(RuntimeError, match="has operators for a GPU, and none was found"):
        Pipeline.deserialize(serialized(jpegs, 0, "mixed"), device_id=0)


def test_another_fault_of_a_serialized_graph_is_not_blamed_on_the_gpu(tmp_path):
    graph = serialized({"file_root": str(tmp_path / "CUDA-GPU-set")}, 0)
    with pytest.raises(RuntimeError, match="CUDA-GPU-set"):
        Pipeline.deserialize(graph, device_id=0)
