import gc
import weakref

import numpy as np
import pytest
from nvidia.dali import fn, ops, types
from nvidia.dali.auto_aug import trivial_augment
from nvidia.dali.tensors import TensorCPU, TensorListCPU

from dali_adapters.core import Loader, external_source, pipeline_def, vision

SMALL = {"batch_size": 4, "num_threads": 1, "device_id": 0, "seed": 2**33 + 11}
ROWS = [np.full((3, 3, 1), i, np.uint8) + np.eye(3, dtype=np.uint8)[..., None] for i in range(9)]


def training(jpegs):
    mirror = fn.random.coin_flip()  # Made first, but a pipeline seeds it later.
    fn.random.normal()  # Unused, so a pipeline gives it no seed.
    encoded, labels = fn.readers.file(**jpegs, random_shuffle=True, initial_fill=4)
    images = fn.resize(fn.decoders.image_random_crop(encoded, device="mixed"), size=[8, 8])
    return fn.flip(images, horizontal=mirror), labels.gpu() * 2, fn.random.uniform(seed=3), 7


def short_batches(jpegs):
    noise = fn.random.uniform()  # Made before the size of the batch is known.
    x = external_source([ROWS[:3], ROWS[3:7], ROWS[7:]], layout="HWC")
    first, second = fn.random_resized_crop([x, x], size=2)
    doubled = fn.python_function(x, function=lambda sample: sample * 2)
    turned = fn.rotate(x, angle=np.float32(90))
    return noise, first, second, doubled, ops.Flip(device="gpu")(x.gpu()), x[0], turned, np.eye(2)


def branches(jpegs):
    images = fn.decoders.image(fn.readers.file(**jpegs)[0], device="mixed")
    if fn.random.coin_flip(probability=0.3):
        images = fn.noise.gaussian(images)
    return trivial_augment.trivial_augment_wide(images, excluded=["equalize", "sharpness"])


def decoding(jpegs):
    return vision.decode(fn.readers.file(**jpegs)[0], 8, crop="random", flip=True)


@pytest.mark.parametrize("graph", [training, short_batches, branches, decoding])
def test_debug_results_equal_the_pipelines(graph, jpegs, values):
    factory = pipeline_def(graph, enable_conditionals=graph is branches, **SMALL)
    pipe, debug = factory(jpegs), factory(jpegs, debug=True)
    for _ in range(3):
        for expected, got in zip(pipe.run(), debug.run(), strict=True):
            assert (values(got), got.dtype) == (values(expected), expected.dtype)
            assert got.layout() == expected.layout()


def test_the_function_runs_at_every_step_on_values_that_can_be_read_and_printed(capsys):
    seen = []

    @pipeline_def(debug=True, **SMALL)
    def graph():
        sample = external_source([[{"x": 41, "name": "a"}], [{"x": 52, "name": "b"}]])
        seen.append((sample["x"], sample["name"].get()))
        print(sample["x"] + 1, f"{sample['x'].gpu()}")
        return sample

    pipe = graph()
    assert seen == []
    pipe.run(), pipe.run()
    assert [(x.get().as_array().tolist(), names) for x, names in seen] == [
        ([41], ["a"]),
        ([52], ["b"]),
    ]
    printed = capsys.readouterr().out
    assert all(number in printed for number in ("41", "42", "52", "53"))


def test_python_can_branch_on_a_batch_and_put_one_back(values):
    @pipeline_def(debug=True, **SMALL)
    def graph():
        batch = fn.external_source(lambda step: np.full((2, 1), step)).get()
        if batch.as_array().sum():
            return fn.cast(TensorListCPU(batch.as_array() * 10), dtype=types.UINT8), batch
        return fn.copy([np.array([5]), np.array([6])]), batch

    pipe = graph()
    assert list(map(values, pipe.run())) == [[[5], [6]], [[0], [0]]]
    assert list(map(values, pipe.run())) == [[[10], [10]], [[1], [1]]]


@pytest.mark.parametrize("source", [fn.external_source, external_source])
def test_a_source_is_opened_once_and_its_epochs_end(source, values):
    class Counting:
        opened = 0

        def __iter__(self):
            Counting.opened += 1
            return iter([np.array([1]), np.array([2])])

    pipe = pipeline_def(lambda: source(Counting(), cycle="raise"), debug=True, **SMALL)()
    assert [values(pipe.run()[0]) for _ in range(2)] == [[1], [2]]
    assert Counting.opened == 1
    with pytest.raises(StopIteration):
        pipe.run()
    pipe.reset()
    assert values(pipe.run()[0]) == [1]


def test_nested_outputs_and_constants_work(values):
    (out,) = pipeline_def(lambda: {"a": [types.Constant([1]) + 1, 3]}, debug=True, **SMALL)().run()
    assert list(map(values, out["a"])) == [[[2]] * 4, [3] * 4]


def test_an_operators_error_is_raised_at_its_own_line():
    @pipeline_def(debug=True, **SMALL)
    def graph():
        fn.decoders.image(fn.external_source(lambda: np.zeros((1, 9), np.uint8)))
        pytest.fail("the operator did not run at once")

    with pytest.raises(RuntimeError) as raised:
        graph().run()
    assert "fn.decoders.image" in next(
        str(e.statement) for e in raised.traceback if e.name == "graph"
    )


def test_a_steps_values_are_freed_without_the_garbage_collector():
    batches = []

    @pipeline_def(debug=True, **SMALL)
    def graph():
        node = fn.external_source(lambda: np.ones((1, 1))) + 1
        batches.append(weakref.ref(node.source))
        return node

    pipe = graph()
    gc.disable()
    try:
        for _ in range(3):
            pipe.run()
        assert [batch() for batch in batches[1:]] == [None] * 2
    finally:
        gc.enable()


def test_what_debug_mode_cannot_do_is_refused():
    factory = pipeline_def(lambda: 1, debug=True, **SMALL)
    with pytest.raises(ValueError, match="no checkpoints"):
        factory(enable_checkpointing=True)
    with pytest.raises(RuntimeError, match="no fixed graph"):
        factory().serialize()


def test_a_shape_is_a_node_that_also_reads_as_dalis_list_of_shapes(values):
    rows = [np.zeros((n, 5), np.uint8) for n in (1, 2, 3, 4)]
    listed = TensorListCPU([TensorCPU(row) for row in rows]).shape()

    def graph(debugging):
        shapes = external_source(lambda: rows).shape()
        if debugging:
            assert shapes == listed == list(shapes) and shapes != listed[1:]
            assert len(shapes) == 4 and (4, 5) in shapes and str(shapes) == str(listed)
            assert shapes[1] == (2, 5) and shapes[3] == shapes[-1] == (4, 5)
            assert shapes[:2] == listed[:2] and np.array(shapes).shape == (4, 2)
            height, width = shapes[0]
            assert (height, width, shapes[1][0]) == (1, 5, 2)
        return (
            shapes,
            shapes[0] * shapes[-1],
            fn.stack(shapes[:1], shapes[1:]),
            shapes == 5,
            shapes[:],
        )

    expected, got = (pipeline_def(graph, **SMALL)(d, debug=d).run() for d in (False, True))
    assert values(got[1]) == [5, 10, 15, 20]
    assert list(map(values, got)) == list(map(values, expected))


def test_a_shape_reads_as_a_list_in_a_branch_and_in_a_loader(values):
    seen = []

    rows = [np.zeros(n, np.int32) for n in (1, 2, 1, 3)]

    def graph():
        x = external_source([rows])
        if x.shape()[0] > 1:
            seen.append(list(x.shape()))
            x = x + 1
        return x

    define = pipeline_def(graph, enable_conditionals=True)
    assert values(define(**SMALL, debug=True).run()[0]) == [[0], [1, 1], [0], [1, 1, 1]]
    assert seen[-1] == [(2,), (3,)]
    list(Loader(rows, batch_size=4, graph=lambda x: seen.append(x.shape()) or x, debug=True))
    assert seen[-1] == [(1,), (2,), (1,), (3,)]
