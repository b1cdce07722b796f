import operator
from functools import reduce

import numpy as np
import pytest
from nvidia import dali
from nvidia.dali import fn, types
from nvidia.dali.experimental import dynamic
from nvidia.dali.tensors import TensorCPU, TensorListCPU

from dali_adapters.core import eager
from dali_adapters.core._dali import internals

IMAGES = np.random.default_rng(0).integers(1, 256, size=(3, 12, 10, 3), dtype=np.uint8)


def in_a_pipeline(graph, data=IMAGES, layout="HWC"):
    with dali.Pipeline(len(data), 1) as pipe:
        pipe.set_outputs(graph(fn.external_source(lambda: data, layout=layout)))
    return pipe.run()[0]


def same(got, expected):
    assert type(got) is TensorListCPU
    assert (got.dtype, got.layout(), len(got)) == (expected.dtype, expected.layout(), len(expected))
    for row in range(len(got)):
        np.testing.assert_array_equal(got[row], expected[row])


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("resize", {"resize_x": 5, "resize_y": 4}),
        ("resize", {"size": [5, 7], "interp_type": types.INTERP_CUBIC}),
        ("crop", {"crop": [4, 4]}),
        ("rotate", {"angle": 25}),
        ("flip", {"vertical": 1}),
        ("cast", {"dtype": types.FLOAT16}),
        ("gaussian_blur", {"window_size": 3}),
        ("crop_mirror_normalize", {"mean": [1.0, 2.0, 3.0], "std": [2.0], "mirror": 1}),
        ("warp_affine", {"matrix": np.array([[1, 0.5, 0], [0, 1, 1]])}),
        ("transpose", {"perm": [2, 0, 1]}),
        ("reshape", {"shape": [-1], "layout": "X"}),
        ("reductions.mean", {"axes": [0]}),
        ("color_space_conversion", {"image_type": types.RGB, "output_type": types.GRAY}),
        ("pad", {"align": [8], "axes": [0]}),
        ("shapes", {}),
        ("permute_batch", {"indices": [2, 0, 0]}),
        ("coord_transform", {"M": [1, 0, 0, 0, 2, 0, 0, 1, 1]}),
        ("coord_transform", {"M": (1, 0, 0, 0, 2, 0), "T": np.float32([1, 2])}),
        ("coord_transform", {"MT": list(range(12)), "dtype": types.UINT8}),
        ("coord_transform", {"M": [2], "T": 1, "name": "doubled"}),
        ("warp_affine", {"matrix": [1, 0.5, 0, 0, 1, 1], "size": [5, 6], "fill_value": None}),
        ("experimental.warp_perspective", {"matrix": [1, 0.5, 0, 0, 1, 1, 0, 0, 1]}),
        ("resize", {"size": [np.int64(5)], "device": "cpu"}),
        ("reshape", {"shape": -1}),
        ("normalize", {"mean": 3, "stddev": 2}),
    ],
)
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_eager_results_equal_the_pipelines(name, arguments):
    ours, stock = (reduce(getattr, name.split("."), root) for root in (eager, fn))
    expected = in_a_pipeline(lambda x: stock(x, **arguments))
    for _ in range(2):
        same(ours(TensorListCPU(IMAGES, "HWC"), **arguments), expected)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("image_crop", {"crop_w": 4, "crop_h": 5, "crop_pos_x": 0}),
        ("image_crop", {"crop": [4, 6]}),
        ("image_slice", {"start": 1, "shape": [3], "axes": 0}),
    ],
)
def test_a_decoder_takes_constants_as_a_pipeline_does(name, arguments, jpegs):
    files = [np.fromfile(path, np.uint8) for path in jpegs["files"]]
    expected = in_a_pipeline(lambda x: getattr(fn.decoders, name)(x, **arguments), files, None)
    same(getattr(eager.decoders, name)(files, **arguments), expected)


def test_every_stateless_operator_of_dali_is_there():
    def names(level, path=()):
        for name, value in vars(level).items():
            if name.startswith("_") or name == "hidden":
                continue
            if hasattr(value, "_schema_name"):
                if not internals.operators.schema_of(value).IsStateful():
                    yield (*path, name)
            elif getattr(value, "__name__", "").startswith(f"{level.__name__}."):
                yield from names(value, (*path, name))

    found = {path: reduce(lambda o, n: getattr(o, n, None), path, eager) for path in names(fn)}
    assert len(found) > 100
    assert [path for path, found in found.items() if found is None] == [("constant",)]
    assert {"resize", "decoders", "math", "rng_state"} <= set(dir(eager))
    with pytest.raises(AttributeError, match="no eager operator decoders.nothing"):
        eager.decoders.nothing()


@pytest.mark.parametrize(
    "batch",
    [
        IMAGES,
        np.asfortranarray(IMAGES),
        list(IMAGES),
        [TensorCPU(image) for image in IMAGES],
        [image.__dlpack__() for image in IMAGES],
    ],
    ids=["array", "strided", "list", "tensors", "capsules"],
)
def test_an_array_is_a_batch_along_its_first_axis(batch):
    np.testing.assert_array_equal(eager.flip(batch, device="gpu").as_array(), IMAGES[:, :, ::-1])


def test_a_list_of_arrays_is_an_argument_for_each_sample():
    out = eager.flip(IMAGES, horizontal=[np.array(flag, np.int32) for flag in (0, 1, 0)])
    np.testing.assert_array_equal(out.as_array(), [IMAGES[0], IMAGES[1, :, ::-1], IMAGES[2]])


def test_several_outputs_and_math(values):
    begin, length = eager.nonsilent_region(np.float32([[0, 0, 1, 1, 0]]), window_length=1)
    assert (values(begin), values(length)) == ([2], [2])
    same(
        eager.math.clamp(TensorListCPU(IMAGES, "HWC"), 3, 9),
        in_a_pipeline(lambda x: dali.math.clamp(x, 3, 9)),
    )


@pytest.mark.parametrize("name", ["seed", "preserve", "bytes_per_sample_hint"])
def test_arguments_of_graphs_are_refused_by_name(name, jpegs):
    with pytest.raises(TypeError, match=f"eager.crop does not take `{name}`"):
        eager.crop(IMAGES, crop=[2, 2], **{name: 0})
    with pytest.raises(TypeError, match=f"does not take `{name}`"):
        eager.rng_state(0).random.uniform(batch_size=1, **{name: 0})
    with pytest.raises(TypeError, match=f"does not take `{name}`"):
        eager.readers.file(**jpegs, batch_size=1, **{name: 0})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: eager.noise.gaussian(IMAGES), r"eager.rng_state\(seed\).noise.gaussian"),
        (lambda: eager.rng_state(0).random.uniform(), "needs `batch_size`"),
        (lambda: eager.readers.file(files=["a"]), "needs a positive `batch_size`"),
        (lambda: eager.flip("image"), "input 0 of eager.flip"),
    ],
)
def test_a_wrong_call_says_what_to_do(call, message):
    with pytest.raises(TypeError, match=message):
        call()


def test_an_operator_with_no_cpu_version_is_named():
    with pytest.raises(RuntimeError, match="eager.jitter has no CPU version"):
        eager.rng_state(0).jitter(IMAGES)


def test_random_operators_follow_their_seed_and_move_on(values):
    def draws(seed):
        rng = eager.rng_state(seed)
        return [values(rng.random.uniform(batch_size=3)) for _ in range(2)]

    assert draws(1) == draws(1) != draws(2)
    assert draws(1)[0] != draws(1)[1]


def test_a_random_operator_equals_the_pipelines_given_the_same_state():
    masks = [
        np.int32([[1, 0, 0], [0, 2, 2], [3, 0, 2]]),
        np.int32([[0, 4], [1, 0], [1, 2], [0, 2]]),
    ]
    ours, words = eager.rng_state(5), dynamic.random.RNG(5)
    for _ in range(4):
        state = np.uint32([[words() for _ in range(7)]] * 2)

        def graph(x, state=state):
            given = fn.external_source(lambda: state)
            return fn.segmentation.random_object_bbox(x, format="box", _random_state=given)

        expected = in_a_pipeline(graph, masks, None)
        same(ours.segmentation.random_object_bbox(masks, format="box"), expected)


def labels(reader):
    return [batch.as_array().ravel().tolist() for _, batch in reader]


def test_a_reader_has_a_length_and_a_short_last_batch_in_every_epoch(jpegs):
    reader = eager.readers.file(**jpegs, batch_size=4)
    assert len(reader) == 3
    for taken in (0, 0, 1, 3):
        for _ in range(taken):
            next(reader)
        assert labels(reader) == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]]
    images = eager.decoders.image(next(reader)[0], device="mixed")
    assert images.shape() == [(24 + row, 32, 3) for row in range(4)]


@pytest.mark.parametrize("stick", [False, True])
@pytest.mark.parametrize("batch_size", [1, 3])
def test_the_shards_of_a_reader_hold_each_sample_once(jpegs, stick, batch_size):
    readers = [
        eager.readers.file(
            **jpegs, batch_size=batch_size, shard_id=shard, num_shards=3, stick_to_shard=stick
        )
        for shard in range(3)
    ]
    for _ in range(4):
        lengths = list(map(len, readers))
        epochs = list(map(labels, readers))
        assert list(map(len, epochs)) == lengths
        assert sorted(i for epoch in epochs for batch in epoch for i in batch) == list(range(10))


def test_a_reader_of_rng_state_shuffles_by_its_seed(jpegs):
    def order(seed):
        return labels(
            eager.rng_state(seed).readers.file(**jpegs, batch_size=10, random_shuffle=True)
        )

    assert order(1) == order(1) != order(2)
    assert sorted(order(1)[0]) == list(range(10))


@pytest.fixture
def ones():
    yield TensorListCPU(np.ones((2, 2), np.int32))
    eager.arithmetic(False)


def adds(batch):
    try:
        return (batch + batch).as_array().tolist() == [[2, 2], [2, 2]]
    except TypeError as error:
        assert "unsupported operand" in str(error)
        return False


def test_arithmetic_is_a_switch_that_starts_off_and_leaves_no_trace(ones):
    before = dict(vars(TensorListCPU))
    assert not adds(ones)
    eager.arithmetic(True)
    assert adds(ones)
    assert ones in {ones}
    assert ones != "text"
    eager.arithmetic(False)
    assert not adds(ones)
    assert dict(vars(TensorListCPU)) == before


def test_arithmetic_nests_and_survives_an_error(ones):
    eager.arithmetic(True)
    with eager.arithmetic(False):
        assert not adds(ones)
        with pytest.raises(KeyError), eager.arithmetic(True):
            assert adds(ones)
            with eager.arithmetic(False):
                assert not adds(ones)
            assert adds(ones)
            raise KeyError
        assert not adds(ones)
    assert adds(ones)


@pytest.mark.parametrize(
    "expression",
    [
        lambda x: x + x,
        lambda x: 1 - x,
        lambda x: x * 0.5,
        lambda x: 7 / x,
        lambda x: x // 3 % 5,
        lambda x: x**2,
        lambda x: (x > 100) & (x != 200),
        lambda x: x == x,
        lambda x: -x,
        lambda x: (x ^ 3) >> 1,
        lambda x: x * types.Constant(2).uint8(),
        lambda x: x - np.array([1.0, 2.0, 3.0]),
        operator.invert,
    ],
)
def test_arithmetic_equals_the_pipelines(expression):
    with eager.arithmetic(True):
        same(expression(TensorListCPU(IMAGES, "HWC")), in_a_pipeline(expression))


def test_an_array_on_the_left_gives_way(ones, values):
    with eager.arithmetic(True):
        assert values(np.array([5, 7]) - ones) == [[4, 6]] * 2
