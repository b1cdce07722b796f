import itertools
import json
import warnings
from types import SimpleNamespace

import numpy as np
import pytest
from nvidia import dali
from nvidia.dali import fn, types
from nvidia.dali.tensors import TensorCPU, TensorListCPU

from dali_adapters.core import LastBatchPolicy, Pipeline, external_source, pipeline_def
from dali_adapters.core._collate.batch import Ragged
from dali_adapters.core._dali.dropin.iterator import handoff
from dali_adapters.core.adapter import PipelineIterator, get_adapter

pytestmark = pytest.mark.filterwarnings("ignore:Please set `reader_name`")
TWELVE = [np.arange(start, start + 4) for start in (0, 4, 8)]


def iterator(pipes, names=("id",), kind=PipelineIterator, **options):
    return kind(get_adapter("numpy"), pipes, names, **options)


def ids(steps):
    return [int(i) for step in steps for batch in step for i in batch["id"].ravel()]


@pipeline_def(batch_size=4, num_threads=1, seed=3)
def of(make):
    return make()


def reader(jpegs, **options):
    return lambda: fn.readers.file(**jpegs, name="reader", **options)[1]


def indexed(info):
    if info.idx_in_epoch >= 12:
        raise StopIteration
    return np.array(info.idx_in_epoch)


def generate():
    yield from TWELVE


class FedBySetup(Pipeline):
    def __init__(self):
        super().__init__(4, 1, 0)
        self.batches = iter(TWELVE)

    def define_graph(self):
        return fn.external_source(name="x")

    def iter_setup(self):
        try:
            self.feed_input("x", next(self.batches))
        except StopIteration:
            self.batches = iter(TWELVE)
            raise


RESTARTABLE = {
    "stock cycle": lambda: fn.external_source(TWELVE, cycle="raise"),
    "stock index": lambda: fn.external_source(indexed, batch=False),
    "stock generator function": lambda: fn.external_source(generate),
    "our list": lambda: external_source(TWELVE),
    "our index": lambda: external_source(indexed, batch=False),
    "our samples": lambda: external_source(range(12), batch=False, cycle="raise"),
}


@pytest.mark.parametrize("debug", [False, True])
@pytest.mark.parametrize("taken", [0, 1, 2, 3])
@pytest.mark.parametrize("make", list(RESTARTABLE.values()), ids=list(RESTARTABLE))
def test_a_loop_after_a_break_is_a_whole_epoch(make, taken, debug):
    it = iterator(of(make, debug=debug, prefetch_queue_depth=1))
    for _ in range(taken):
        next(it)
    assert ids(it) == list(range(12))


def test_a_parallel_source_restarts_in_mid_epoch():
    method = "spawn" if dali.backend.IsDriverInitialized() else "fork"
    make = lambda: fn.external_source(indexed, batch=False, parallel=True)  # noqa: E731
    it = iterator(of(make, prefetch_queue_depth=1, py_start_method=method))
    next(it)
    assert ids(it) == ids(it) == list(range(12))


@pytest.mark.parametrize("debug", [False, True])
@pytest.mark.parametrize("auto_reset", [False, True])
@pytest.mark.parametrize(("policy", "kept"), [("PARTIAL", 10), ("DROP", 8)])
def test_reset_in_mid_epoch_gives_a_whole_epoch_of_a_reader(jpegs, policy, kept, auto_reset, debug):
    it = iterator(
        of(reader(jpegs, pad_last_batch=True), debug=debug),
        reader_name="reader",
        last_batch_policy=LastBatchPolicy[policy],
        auto_reset=auto_reset,
    )
    for taken in (1, 2, 0):
        for _ in range(taken):
            next(it)
        it.reset()
        it.reset()
        assert ids(it) == list(range(kept))
        it.reset()


def test_iter_setup_restarts_once_it_is_known_to_end():
    it = iterator(FedBySetup(), size=12)
    next(it)
    assert ids(it) == list(range(12))
    it = iterator(FedBySetup())
    assert ids(it) == list(range(12))
    next(iter(it))
    assert ids(it) == list(range(12))


def test_an_endless_pipeline_carries_on_and_an_unknown_one_says_so(jpegs):
    endless = iterator(of(reader(jpegs)))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert ids(next(iter(endless)) for _ in range(2)) == list(range(8))
    counter = itertools.count()
    unknown = iterator(of(lambda: fn.external_source(lambda: np.array([next(counter)]))))
    next(unknown)
    with pytest.warns(RuntimeWarning, match="continues in mid-epoch"):
        assert ids([next(iter(unknown))]) == [1]


def test_len_is_unknown_without_a_size():
    it = iterator(of(RESTARTABLE["our list"]))
    with pytest.raises(TypeError, match="`reader_name` or `size`"):
        len(it)
    assert it
    assert (it.size, len(list(it))) == (-1, 3)


@pytest.mark.parametrize(("policy", "kept"), [("FILL", 10), ("PARTIAL", 10), ("DROP", 8)])
def test_a_short_last_batch_works_with_size(policy, kept):
    pipe = of(lambda: external_source(range(10), batch=False))
    it = iterator(pipe, size=10, last_batch_policy=LastBatchPolicy[policy])
    for _ in range(3):
        steps = list(it)
        assert (ids(steps), len(steps)) == (list(range(kept)), len(it))


def test_a_short_batch_in_mid_epoch_is_refused_with_size():
    with pytest.raises(ValueError, match="1 samples in mid-epoch"):
        iterator(of(lambda: external_source([[1], [2]])), size=8)


def test_a_source_shorter_than_size_does_not_leave_the_iterator_stuck():
    it = iterator(of(RESTARTABLE["stock cycle"]), size=100)
    assert ids(it) == ids(it) == list(range(12))


def test_a_pipeline_fed_by_hand_can_be_iterated():
    pipe = of(lambda: fn.external_source(name="x"))
    it = iterator(pipe, prepare_first_batch=False)
    for k in range(3):
        pipe.feed_input("x", [k])
        assert ids([next(it)]) == [k]


@pytest.mark.parametrize(
    "options",
    [{}, {"exec_dynamic": False}, {"exec_async": False, "exec_pipelined": False}, {"debug": True}],
    ids=str,
)
def test_a_batch_belongs_to_the_caller(options):
    def twice():
        node = fn.external_source(TWELVE, cycle="raise") + 0
        return node, node, 5

    it = iterator(of(twice, **options), ("id", "same", "constant"))
    steps = []
    for (batch,) in it:
        assert batch["constant"].tolist() == [5] * 4
        batch["same"] += 100
        batch["constant"][0] = 0
        assert batch["constant"].tolist() == [0, 5, 5, 5]
        steps.append([batch])
    list(it)
    assert ids(steps) == list(range(12))


def test_partial_cuts_every_field_of_a_structure(jpegs):
    def make():
        encoded, label = fn.readers.file(**jpegs, name="reader", pad_last_batch=True)
        return {"list": [label, label, label], "ragged": encoded, "text": "a"}

    it = iterator(of(make), reader_name="reader", fill_last_batch=False)
    last = list(it)[-1][0]["id"]
    assert [column.tolist() for column in last["list"]] == [[[8], [9]]] * 3
    assert (len(last["ragged"]), last["text"]) == (2, ["a", "a"])


def test_a_subclass_can_keep_whole_batches_and_learn_the_padding(jpegs):
    class Padding(PipelineIterator):
        def assemble(self, batches):
            return [(len(batch.outputs[0]), batch.pad) for batch in batches]

    pipes = [of(reader(jpegs)), of(reader(jpegs))]
    it = iterator(pipes, None, Padding, size=11, fill_last_batch=False, trim=False)
    assert list(it) == [[(4, 0), (4, 0)], [(4, 1), (4, 4)]]


def resumable(jpegs, source, **options):
    def make():
        if source == "reader":
            label = reader(jpegs, random_shuffle=True, initial_fill=4, pad_last_batch=True)()
        else:
            label = external_source(
                lambda info: indexed(info) + 20 * info.epoch_idx, batch=False, **source
            )
        return label + 100 * fn.random.uniform(range=[0, 1000], dtype=types.INT32)

    method = "spawn" if dali.backend.IsDriverInitialized() else "fork"
    pipe = of(make, enable_checkpointing=True, py_start_method=method, **options.pop("pipe", {}))
    return iterator(pipe, reader_name="reader" if source == "reader" else None, **options)


@pytest.mark.parametrize("prepare", [True, False])
@pytest.mark.parametrize("source", ["reader", {}, {"parallel": True}], ids=str)
def test_a_state_continues_with_the_next_batch(jpegs, source, prepare):
    it = resumable(jpegs, source, prepare_first_batch=prepare)
    states, steps = [it.state_dict()], []
    for _ in range(3):
        for step in it:
            steps.append(step)
            states.append(json.loads(json.dumps(it.state_dict())))
    other = resumable(jpegs, source, prepare_first_batch=prepare, pipe={"seed": 4})
    for done in (0, 1, 3, 4, 2):
        other.load_state_dict(states[done])
        end = done // 3 * 3 + 3
        assert ids(other) == ids(steps[done:end])
        assert ids(other) == ids(steps[end : end + 3])


@pytest.mark.filterwarnings("ignore:Checkpointing enabled")
@pytest.mark.parametrize("name", ["stock cycle", "our list", "our samples"])
def test_a_state_replays_an_iterable_source(name):
    it, other = (iterator(of(RESTARTABLE[name], enable_checkpointing=True)) for _ in range(2))
    states = [it.state_dict() for _ in it] + [it.state_dict()]
    for state, first in zip(states, (4, 8, 0, 0), strict=True):
        other.load_state_dict(state)
        assert (ids(other), ids(other)) == (list(range(first, 12)), list(range(12)))


def test_nvidias_way_to_resume_works_too(jpegs):
    it = resumable(jpegs, "reader")
    next(it)
    resumed = resumable(jpegs, "reader", pipe={"checkpoint": it.checkpoints()[0]})
    assert ids(resumed) == ids([next(it), next(it)])


@pytest.mark.parametrize("key", ["version", "batch_size", "pipelines", "size"])
def test_a_state_of_another_iterator_is_refused_with_both_values(jpegs, key):
    it = resumable(jpegs, "reader")
    state = it.state_dict()
    with pytest.raises(ValueError, match=f"{key} 99, but this iterator has {state[key]}"):
        it.load_state_dict({**state, key: 99})


def test_without_checkpointing_a_trainer_finds_no_state_dict(jpegs):
    with pytest.raises(AttributeError, match="enable_checkpointing=True"):
        iterator(of(reader(jpegs))).state_dict()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"names": ["a", "a"]}, "distinct"),
        ({"names": "id"}, "list of names"),
        ({"names": ["a", "b"]}, "1 outputs, but the iterator has 2 names"),
        ({"size": 0}, "`size` is 0"),
        ({"size": 4, "reader_name": "reader"}, "leave them out"),
        ({"auto_reset": "maybe"}, "auto_reset"),
        ({"last_batch_policy": "drop"}, "LastBatchPolicy.FILL"),
        ({"size": 3, "last_batch_policy": LastBatchPolicy.DROP}, "gave no batch"),
        ({"pipes": []}, "is empty"),
        ({"pipes": of}, "call a `pipeline_def` function"),
    ],
)
def test_bad_arguments_get_a_clear_error(jpegs, options, message):
    with pytest.raises((TypeError, ValueError, RuntimeError), match=message):
        iterator(**{"pipes": of(reader(jpegs)), **options})


@pytest.mark.parametrize("ragged", [False, True])
@pytest.mark.parametrize(("device_type", "is_shared"), [(1, True), (3, False)])
def test_an_output_in_pinned_memory_is_copied_out(device_type, is_shared, ragged):
    class Sample(TensorCPU):
        def __dlpack_device__(self):
            return device_type, 0

    class Output(TensorListCPU):
        def __getitem__(self, row):
            return Sample(np.asarray(super().__getitem__(row)))

    memory = np.arange(6).reshape(2, 3)
    column = Ragged(memory) if ragged else memory
    kept = handoff._unpinned(Output(memory), column)
    assert type(kept) is type(column) and np.array_equal(kept, memory)
    assert [np.shares_memory(row, memory) for row in kept] == [is_shared] * 2
    pipe = SimpleNamespace(exec_dynamic=True)
    _, (native,) = handoff.Handoff(get_adapter("numpy"), ["x"])(pipe, (Output(memory),))
    assert np.shares_memory(native, memory) == is_shared


def test_peeking_at_any_step_uses_up_nothing_and_moves_no_checkpoint(jpegs):
    def make():
        pipe = of(reader(jpegs, pad_last_batch=True), enable_checkpointing=True)
        return iterator(pipe, reader_name="reader", prepare_first_batch=False)

    steps, resumed = make(), make()
    assert ids([steps.peek(), steps.peek(), next(steps)]) == [0, 1, 2, 3] * 3
    assert ids([steps.peek()]) == [4, 5, 6, 7]
    resumed.load_state_dict(steps.state_dict())
    assert ids([next(resumed)]) == [4, 5, 6, 7]
    assert ids(steps)[:10] == list(range(10))
