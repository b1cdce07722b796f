import threading

import numpy as np
import pytest
from nvidia.dali import fn
from nvidia.dali.tensors import TensorCPU, TensorListCPU

from dali_adapters.core import Pipeline, pipeline_def

DATA = np.arange(24, dtype=np.int16).reshape(4, 2, 3)


def echo(names="x", source=None, **options):
    @pipeline_def(batch_size=4, num_threads=1, device_id=0, **options)
    def graph():
        return tuple(fn.external_source(name=name, **(source or {})) for name in names)

    return graph()


class OnlyDLPack:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)


class Subclass(np.ndarray):
    pass


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


FORMS = {
    "array": np.array,
    "subclass": lambda a: a.view(Subclass),
    "fortran": np.asfortranarray,
    "reversed view": lambda a: a[::-1].copy()[::-1],
    "read-only": read_only,
    "big-endian": lambda a: a.astype(">i2"),
    "capsule": lambda a: a.__dlpack__(),
    "strided capsule": lambda a: np.asfortranarray(a).__dlpack__(),
    "only __dlpack__": OnlyDLPack,
    "dali tensor": TensorCPU,
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_every_form_of_array_is_fed_whole_and_by_sample(form, values):
    pipe = echo()
    for data in (form(DATA), [form(row) for row in DATA], tuple(form(row) for row in DATA)):
        pipe.feed_input("x", data, layout="HW")
        (out,) = pipe.run()
        assert (values(out), out.layout(), out.as_array().dtype) == (DATA.tolist(), "HW", np.int16)


def test_a_memory_map_is_fed(tmp_path, values):
    np.save(tmp_path / "data.npy", DATA)
    assert values(echo().run(x=np.load(tmp_path / "data.npy", mmap_mode="r"))[0]) == DATA.tolist()


def test_dali_tensors_keep_their_layout_and_are_not_changed():
    batch = TensorListCPU(DATA, "AB")
    assert echo().run(x=batch)[0].layout() == echo().run(x=list(batch))[0].layout() == "AB"
    pipe = echo()
    pipe.feed_input("x", batch, layout="HW")
    assert (pipe.run()[0].layout(), batch.layout()) == ("HW", "AB")


def test_numbers_bytes_and_ragged_samples_are_fed(values):
    assert values(echo().run(x=[2**40, 1])[0]) == [2**40, 1]
    assert values(echo().run(x=[b"ab", b"c"])[0]) == [[97, 98], [99]]
    assert values(echo().run(x=[np.ones(1), np.ones(0)])[0]) == [[1], []]


def test_a_node_can_stand_for_its_name(values):
    with Pipeline(4, 1, 0) as pipe:
        node = fn.external_source(device="gpu")
        pipe.set_outputs(node)
    pipe.feed_input(node, DATA, cuda_stream=123, use_copy_kernel=True)
    assert values(pipe.run()[0]) == DATA.tolist()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"prefetch_queue_depth": 4},
        {"exec_dynamic": False},
        {"prefetch_queue_depth": {"cpu_size": 2, "gpu_size": 3}},
        {"exec_async": False, "exec_pipelined": False},
        {"debug": True},
    ],
    ids=str,
)
def test_request_k_gives_result_k(options, values):
    pipe = echo(**options)
    buffer = np.zeros(1, np.int64)
    for k in range(6):
        buffer[:] = k
        pipe.feed_input("x", buffer)
        buffer[:] = -1
        assert values(pipe.run()[0]) == [k]


def test_batches_fed_ahead_arrive_in_order(values):
    pipe, got = echo(), []
    for k in range(5):
        pipe.feed_input("x", [k])
        if k in (2, 3):
            got += values(pipe.run()[0])
    got += [values(pipe.run()[0])[0] for _ in range(3)]
    assert got == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("debug", [False, True])
def test_a_run_without_data_names_the_input_and_spoils_nothing(debug, values):
    pipe = echo("xy", debug=debug)
    pipe.run(x=[0], y=[0])
    pipe.feed_input("x", [1])
    with pytest.raises(RuntimeError, match='input "y" has no data'):
        pipe.run()
    assert list(map(values, pipe.run(y=[2]))) == [[1], [2]]


@pytest.mark.parametrize("debug", [False, True])
def test_repeat_last_repeats_and_never_lags(debug, values):
    pipe = echo(source={"repeat_last": True}, debug=debug)
    with pytest.raises(RuntimeError, match='input "x" has no data'):
        pipe.run()
    runs = [pipe.run(x=[1]), pipe.run(), pipe.run(x=[2]), pipe.run(x=[3]), pipe.run()]
    assert [values(out)[0] for (out,) in runs] == [1, 1, 2, 3, 3]


def test_a_blocking_input_waits_for_another_thread(values):
    pipe = echo(source={"blocking": True}, prefetch_queue_depth=1)
    pipe.build()
    pipe.schedule_run()
    feeder = threading.Thread(target=pipe.feed_input, args=("x", [5]))
    feeder.start()
    assert values(pipe.outputs()[0]) == [5]
    feeder.join()


@pytest.mark.parametrize(
    ("data", "layout", "message"),
    [
        (np.zeros((5, 1)), None, "5 samples, but the pipeline's batch_size is 4"),
        ([np.zeros(1)] * 5, None, "5 samples"),
        (TensorListCPU(np.zeros((5, 1))), None, "5 samples"),
        (np.zeros((0, 1)), None, "0 samples"),
        ([], None, "empty"),
        (DATA, "HWC", '"HWC" names 3 dimensions, but a sample has 2'),
        (list(DATA), "W", '"W" names 1 dimensions, but a sample has 2'),
        ([np.zeros(1), np.zeros((1, 1))], None, "sample 1 is FLOAT64 with 2 dimensions"),
        ([np.zeros(1), np.zeros(1, np.int8)], None, "sample 1 is INT8"),
        (np.zeros((1, 1), complex), None, "no type complex128"),
        (["a"], None, "a str does not hold numbers"),
        (np.float32(1), None, "no batch"),
    ],
)
def test_a_bad_batch_is_refused_by_name_and_the_pipeline_lives(data, layout, message, values):
    pipe = echo()
    with pytest.raises((TypeError, ValueError), match=f'input "x" cannot be fed: .*{message}'):
        pipe.feed_input("x", data, layout)
    assert values(pipe.run(x=[1])[0]) == [1]


def test_an_input_with_a_source_cannot_be_fed():
    with pytest.raises(RuntimeError, match="source"):
        echo(source={"source": lambda: DATA}).feed_input("x", DATA)
