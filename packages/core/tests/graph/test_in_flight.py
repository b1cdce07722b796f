"""DALI works on several batches at once, and reads them where they lie."""

import ctypes
import threading
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from nvidia.dali import fn

from dali_adapters.core import Loader
from dali_adapters.core._dali.graph import stage
from dali_adapters.core._dali.internals.pipelines import LeanPipeline


@pytest.fixture
def in_flight(monkeypatch):
    """The number of runs in flight at each wait. DALI is slower than collation, as on a GPU."""
    counts, queued = [], threading.Condition()
    enqueue, finish, collect = (
        stage.GraphStage.enqueue,
        stage.GraphStage.finish,
        LeanPipeline.collect,
    )
    state = {"queued": 0, "runner": None}

    def noted(graph, run):
        with queued:
            enqueue(graph, run)
            state["queued"] += 1
            queued.notify()

    def late(graph, *arguments):
        with queued:
            assert queued.wait_for(lambda: state["queued"] >= graph._runner._depth, 20)
        state["runner"] = graph._runner
        return finish(graph, *arguments)

    def counted(pipeline):
        counts.append(len(state["runner"]._in_flight))
        return collect(pipeline)

    monkeypatch.setattr(stage.GraphStage, "enqueue", noted)
    monkeypatch.setattr(stage.GraphStage, "finish", late)
    monkeypatch.setattr(LeanPipeline, "collect", counted)
    return counts


@pytest.mark.parametrize("prefetch", [0, 1, 3])
def test_up_to_prefetch_batches_are_launched_behind_the_current_one(in_flight, prefetch):
    loader = Loader(range(15), graph=lambda x: x * 2, batch_size=2, prefetch=prefetch, workers=2)
    assert np.concatenate(list(loader)).tolist() == list(range(0, 30, 2))
    assert in_flight[0] == max(in_flight) == prefetch + 1
    assert len(in_flight) == 8


@pytest.mark.parametrize("bad", [{0}, {3}, {2, 3, 5}, {1, 7, 15}])
def test_a_bad_sample_costs_the_batches_in_flight_nothing(in_flight, bad):
    def graph(row):
        return row["n"] * 1, row["x"][1] + fn.random.uniform()

    def rows(bad):
        source = [{"n": n, "x": np.full(1 if n in bad else 2, n, np.float32)} for n in range(16)]
        loader = Loader(source, graph=graph, batch_size=2, prefetch=3, workers=2, max_errors=3)
        delivered = [pair for batch in loader for pair in zip(*batch, strict=True)]
        assert {sample.index for sample in loader.skipped} == bad
        return delivered

    delivered = rows(bad)
    assert in_flight[0] == 4
    assert delivered == [row for row in rows(set()) if row[0] not in bad]


def test_a_later_batchs_error_waits_for_its_turn(in_flight):
    batches = iter(Loader([1.0, 2.0, 3j], graph=fn.copy, batch_size=1, workers=2))
    assert [next(batches).item(), next(batches).item()] == [1, 2]
    with pytest.raises(TypeError, match="is complex128"):
        next(batches)


def test_a_batch_of_any_size_gets_the_same_augmentation():
    def graph(x):
        return x + fn.random.uniform()

    cuts = np.split(np.arange(200), [3, 20, 21, 150])
    batches = list(Loader(range(200), graph=graph, batches=[cut.tolist() for cut in cuts]))
    assert list(map(len, batches)) == [3, 17, 1, 129, 50]
    [whole] = Loader(range(200), graph=graph, batch_size=200)
    assert np.array_equal(np.concatenate(batches), whole)


def test_bytes_enter_dali_without_a_copy(monkeypatch):
    files, launch = [bytes([1, 2]), bytes([3, 4])], LeanPipeline.launch

    def changed_after_feeding(pipeline, inputs):
        native = pipeline._pipe

        def run():
            ctypes.memset(files[1], 9, 1)
            native.Run()

        feeds = {name: getattr(native, name) for name in dir(native) if name.startswith("SetExt")}
        pipeline._pipe = SimpleNamespace(Run=run, **feeds)
        launch(pipeline, inputs)
        pipeline._pipe = native

    monkeypatch.setattr(LeanPipeline, "launch", changed_after_feeding)
    [batch] = Loader(files, graph=fn.copy, batch_size=2)
    assert batch.tolist() == [[1, 2], [9, 4]]


def overwriting(node):
    def overwrite(data):
        data += 1
        return data - 1

    return fn.python_function(node, function=overwrite)


@pytest.mark.parametrize("batch_size", [1, 2])
@pytest.mark.parametrize("operator", [partial(fn.reshape, shape=[-1]), overwriting])
def test_what_was_fed_is_neither_changed_nor_given_out(batch_size, operator):
    def graph(row):
        return row, [operator(node) for node in row.values()]

    source = [{"raw": bytes([1, 2]), "x": np.array([1, 2])} for _ in range(2)]
    for row, made in Loader(source, graph=graph, batch_size=batch_size):
        for field in made:
            assert field.tolist() == [[1, 2]] * batch_size
            field += 1
        assert (row["raw"], row["x"].tolist()) == ([b"\1\2"] * batch_size, [[1, 2]] * batch_size)


@pytest.mark.parametrize("debug", [False, True])
def test_the_thread_that_waits_for_python_functions_ends_with_the_loader(debug):
    def graph(x):
        node = fn.python_function(x, function=np.copy)
        return node if not hasattr(node, "get") or len(node.get()) else None

    before = set(threading.enumerate())
    with Loader(range(4), graph=graph, batch_size=2, debug=debug) as loader:
        assert len(list(loader)) == 2
    assert set(threading.enumerate()) <= before
