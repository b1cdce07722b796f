"""Faults of the code or of the machine are not taken for bad samples, and hang nothing."""

import numpy as np
import pytest
from nvidia import dali
from nvidia.dali import fn

from dali_adapters.core import Loader, SampleError, vision
from dali_adapters.core._dali.internals.pipelines import LeanPipeline

ROWS = [np.ones(2)] * 40


def sixth(x):
    return x[5]


@pytest.mark.parametrize(
    ("source", "options"),
    [
        (ROWS, {"batch_size": 4}),
        (ROWS, {"batch_size": 1}),
        (ROWS, {"batch_size": 4, "max_errors": 6}),
        (ROWS, {"batch_size": 4, "debug": True}),
        (ROWS, {"batch_size": 4, "shard": (1, 2)}),
        (ROWS.__iter__, {"batch_size": 4}),
    ],
)
def test_a_graph_that_fails_on_every_sample_is_blamed_itself(source, options):
    with pytest.raises(SampleError, match=r"(?s)^`graph` failed on all .*its code.*out of range"):
        list(Loader(source, graph=sixth, **options))


@pytest.mark.parametrize("bad", [1, 4, 30])
def test_a_run_of_bad_samples_at_the_start_is_still_blamed_on_the_first(bad):
    with pytest.raises(SampleError, match=r"(?s)^sample 0 failed.*Mend or remove"):
        list(Loader(ROWS[:bad] + [np.ones(6)] * 10, graph=sixth, batch_size=4))


@pytest.mark.parametrize(
    "message",
    [
        "CUDA runtime API error cudaErrorIllegalAddress (700)",
        "CUDA driver API error CUDA_ERROR_OUT_OF_MEMORY (2)",
        "Can't allocate 67108864 bytes on device 0.",
        "Can't allocate 67108864 bytes on host.",
        "CUDA allocation failed",
        "CUFFT error (2): CUFFT_ALLOC_FAILED",
        "DLTensorPythonFunction error: OutOfMemoryError: CUDA out of memory.",
        "DLTensorPythonFunction error: RuntimeError: CUDA error: device-side assert triggered",
        "dlopen libcufft.so failed!. Please install CUDA toolkit or cuFFT python wheel.",
    ],
)
def test_an_error_of_cuda_arrives_as_it_is_and_no_row_is_tried_again(monkeypatch, message):
    waits = []

    def collect(pipeline):
        waits.append(pipeline)
        raise RuntimeError(f"Critical error in pipeline:\n{message}")

    monkeypatch.setattr(LeanPipeline, "collect", collect)
    with pytest.raises(RuntimeError, match=r"^Critical error") as caught:
        list(Loader(ROWS[:8], graph=fn.copy, batch_size=8, max_errors=9))
    assert (type(caught.value), len(waits)) == (RuntimeError, 1)


def test_a_dali_that_is_too_old_is_named(monkeypatch):
    monkeypatch.setattr(dali, "__version__", "2.0.0")
    with pytest.raises(ImportError, match=r"or later, but 2\.0\.0 is installed; upgrade"):
        Loader(ROWS, graph=fn.copy, batch_size=8)


@pytest.mark.parametrize(
    ("stall", "leave", "workers"),
    [
        ("threading.Event().wait()", "reached.wait(); batches.close()", 2),
        ("time.sleep(0.001)", "reached.wait()", 2),
        ("reached.wait(0.01) or os.kill(os.getpid(), signal.SIGINT)", "next(batches)", 0),
    ],
    ids=["break", "exit", "Ctrl-C"],
)
def test_a_function_that_never_returns_is_left_behind(run_script, stall, leave, workers):
    result = run_script(f"""
        import contextlib, os, signal, threading, time
        from nvidia.dali import fn
        from dali_adapters.core import Loader
        from dali_adapters.core._dali.graph import runner
        from dali_adapters.core._loader import engine

        engine._JOIN_SECONDS = runner._STUCK_SECONDS = 0.1
        reached = threading.Event()

        def function(x):
            if x == 2 and {workers}:
                reached.set()
            while x == 2:
                {stall}
            return x

        def interrupt_once(*_):  # Python misses a signal that comes just before a wait.
            if not reached.is_set():
                reached.set()
                raise KeyboardInterrupt

        signal.signal(signal.SIGINT, interrupt_once)

        def graph(x):
            return fn.python_function(x, function=function)

        batches = iter(Loader(range(9), graph=graph, batch_size=2, workers={workers}))
        print(next(batches))
        with contextlib.suppress(KeyboardInterrupt):
            {leave}
    """)
    assert (result.returncode, result.stdout, result.stderr) == (0, "[0 1]\n", "")


def test_a_graph_with_a_branch_logs_nothing(picture, encode, caplog):
    def graph(encoded):
        image = vision.decode(encoded, 8, mean=0.5).gpu()
        if fn.random.coin_flip():
            image = fn.flip(image)
        return image

    [batch] = Loader([encode(picture())], graph=graph, batch_size=1, device="cpu")
    assert (batch.shape, caplog.text) == ((1, 8, 8, 3), "")
