from collections import deque
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pytest
from nvidia import dali
from nvidia.dali import fn, types
from nvidia.dali.tensors import TensorListCPU

from dali_adapters.core import Pipeline, external_source, pipeline_def
from dali_adapters.core.adapter import PipelineIterator, get_adapter


class Sample(NamedTuple):
    image: Any
    label: Any
    filename: Any


SAMPLES = [Sample(np.full((2, 2, 1), i, np.uint8), i, f"é{i}.jpg") for i in range(10)]
BATCHES = [SAMPLES[:4], SAMPLES[4:8], SAMPLES[8:]]


def iterate(graph, names=("out",), kind=Pipeline, **options):
    with kind(4, 1, **options) as pipe:
        outputs = graph()
        pipe.set_outputs(*(outputs if len(names) > 1 else [outputs]))
    return PipelineIterator(get_adapter("numpy"), pipe, names)


def by_sample_info(info):
    if info.idx_in_epoch == 10:  # And an IndexError beyond.
        raise StopIteration
    return SAMPLES[info.idx_in_epoch]


def by_any_sample_info(info):
    if info.idx_in_epoch >= 10:
        raise StopIteration
    return SAMPLES[info.idx_in_epoch]


def by_iteration(iteration):
    if iteration >= 3:
        raise StopIteration
    return BATCHES[iteration]


def generate():
    yield from SAMPLES


class Restarting:
    """An iterator that rewinds itself, as in DALI's tutorials."""

    position = 0

    def __iter__(self):
        return self

    def __next__(self):
        self.position = (self.position + 1) % 11
        if not self.position:
            raise StopIteration
        return SAMPLES[self.position - 1]


def by_field(batch):
    images, labels, names = zip(*batch, strict=True)
    return Sample(np.stack(images), list(labels), np.array(names))


SOURCES = {
    "list of batches": lambda: {"source": BATCHES},
    "structures of batches": lambda: {"source": list(map(by_field, BATCHES))},
    "iteration": lambda: {"source": by_iteration},
    "BatchInfo": lambda: {"source": lambda i: by_iteration(i.iteration), "batch_info": True},
    "list of samples": lambda: {"source": SAMPLES, "batch": False},
    "cycle raise": lambda: {"source": SAMPLES, "batch": False, "cycle": "raise"},
    "generator function": lambda: {"source": generate, "batch": False},
    "SampleInfo": lambda: {"source": by_sample_info, "batch": False},
    "iterator": lambda: {"source": Restarting(), "batch": False},
    "callable": lambda: {"source": Restarting().__next__, "batch": False},
    "parallel samples": lambda: {"source": by_any_sample_info, "batch": False, "parallel": True},
    "parallel batches": lambda: {"source": BATCHES, "cycle": "raise", "parallel": True},
}


@pytest.mark.parametrize("arguments", SOURCES.values(), ids=SOURCES)
def test_every_kind_of_source_gives_every_sample_in_its_structure(arguments):
    def graph():
        sample = external_source(**arguments())
        return sample._replace(image=sample.image + 1)

    iterator = iterate(graph, py_num_workers=2, py_start_method=start_method())
    for _ in range(2):
        batches = [batch["out"] for (batch,) in iterator]
        assert [batch.label.tolist() for batch in batches] == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]]
        for batch in batches:
            assert (type(batch), type(batch.filename)) == (Sample, list)
            assert batch.label.dtype == np.int64
            assert batch.filename == [f"é{label}.jpg" for label in batch.label]
            assert batch.image[:, 0, 0, 0].tolist() == (batch.label + 1).tolist()


def start_method():
    return "spawn" if dali.backend.IsDriverInitialized() else "fork"


def test_spawned_workers_read_a_structured_source():
    def source(info):
        if info.idx_in_epoch >= 5:
            raise StopIteration
        return {"id": info.idx_in_epoch, "name": str(info.idx_in_epoch)}

    iterator = iterate(
        lambda: external_source(source, batch=False, parallel=True), py_start_method="spawn"
    )
    assert [batch["out"]["name"] for (batch,) in iterator] == [["0", "1", "2", "3"], ["4"]]


def test_the_source_sees_each_position_once_and_in_order():
    seen = []

    def source(info):
        seen.append((info.epoch_idx, info.iteration, info.idx_in_batch, info.idx_in_epoch))
        return by_sample_info(info).label

    iterator = iterate(lambda: external_source(source, batch=False))
    list(iterator), list(iterator)
    assert seen == [(epoch, i // 4, i % 4, i) for epoch in range(2) for i in range(11)]


def test_a_generator_loses_nothing_to_the_look_at_its_first_item():
    iterator = iterate(lambda: external_source((i for i in range(6)), batch=False))
    assert [batch["out"].tolist() for (batch,) in iterator] == [[0, 1, 2, 3], [4, 5]]


def test_quiet_cycling_wraps_within_a_batch():
    iterator = iterate(lambda: external_source(range(3), batch=False, cycle=True))
    assert [next(iterator)[0]["out"].tolist() for _ in range(2)] == [[0, 1, 2, 0], [1, 2, 0, 1]]


@dataclass
class Target:
    boxes: Any
    origin: Any


def test_nested_fields_hold_ragged_arrays_bytes_and_any_object():
    samples = [
        {"raw": bytes([i]), "target": Target([[1.5] * 4] * i, Path(str(i)) if i else None)}
        for i in (1, 0, 2)
    ]
    (batch,) = next(iterate(lambda: external_source([samples])))
    assert batch["out"]["raw"].tolist() == [[1], [0], [2]]
    assert [boxes.shape for boxes in batch["out"]["target"].boxes] == [(1, 4), (0, 4), (2, 4)]
    assert batch["out"]["target"].origin == [Path("1"), None, Path("2")]


@pytest.mark.parametrize("debug", [False, True])
def test_objects_follow_their_samples_through_branches_and_permutations(debug, values):
    @pipeline_def(batch_size=4, num_threads=1, seed=1, enable_conditionals=True, debug=debug)
    def graph():
        sample = external_source(BATCHES)
        name = sample.filename
        if sample.label > 1:
            name = name.gpu()
        order = 3 - sample.label
        return [
            fn.permute_batch(x, indices=fn.cast(order, dtype=types.INT32))
            for x in (sample.image, name)
        ]

    images, names = graph().run()
    assert names == ["é3.jpg", "é2.jpg", "é1.jpg", "é0.jpg"]
    assert [image[0][0][0] for image in values(images)] == [3, 2, 1, 0]


@pytest.mark.parametrize("kind", [Pipeline, dali.Pipeline])
@pytest.mark.parametrize("batch", [True, False])
def test_num_outputs_works_as_in_dali_and_takes_strings(kind, batch):
    source = [([np.ones(2)] * 2, ["a", "b"])] if batch else [(np.ones(2), "a"), (np.ones(2), "b")]
    iterator = iterate(
        lambda: external_source(source, 2, batch=batch, layout=["W"]), ("x", "name"), kind
    )
    (out,) = next(iterator)
    assert (out["x"].tolist(), out["name"]) == ([[1, 1]] * 2, ["a", "b"])


def test_one_output_and_tensor_lists_work_as_in_dali(values):
    with Pipeline(4, 1) as pipe:
        (node,) = external_source(lambda: [TensorListCPU(np.ones((2, 1)), "W")], num_outputs=1)
        pipe.set_outputs(node, external_source(name="fed"))
    first, second = pipe.run(fed=[1, 2])
    assert (values(first), first.layout(), values(second)) == ([[1], [1]], "W", [1, 2])


def test_layout_and_dtype_are_given_by_field():
    with Pipeline(4, 1) as pipe:
        pipe.set_outputs(
            external_source(BATCHES, layout={"image": "HWC"}, dtype={"label": types.INT64})
        )
    (sample,) = pipe.run()
    assert (sample.image.layout(), sample.label.layout()) == ("HWC", "")


def test_a_declared_dtype_leaves_the_source_unread_until_the_first_run(values):
    queue = []
    with Pipeline(4, 1, prefetch_queue_depth=1) as pipe:
        pipe.set_outputs(external_source(lambda: queue.pop(), dtype=types.INT64))
    queue.append([7])
    assert values(pipe.run()[0]) == [7]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"source": [[{"a": 1}], [{"b": 1}]]}, 'lacks field "a"'),
        ({"source": [[{"a": 1}, {"a": 1, "b": 2}]]}, 'sample 1.* extra field "b"'),
        ({"source": [[{"a": 1}, {"a": "x"}]]}, 'field "a" of sample 1'),
        ({"source": [[{"a": 2**70}]]}, "does not fit int64"),
        ({"source": [{"name": "abc"}]}, 'field "name" of a batch is one str'),
        ({"source": [[1], []]}, "empty batch"),
        ({"source": []}, "is empty"),
        ({"source": 3}, "is a int"),
        ({"source": BATCHES, "layout": {"img": "HWC"}}, "names the fields \\['img'\\]"),
        ({"source": BATCHES, "dtype": types.UINT8}, "single `dtype`"),
        ({"source": [([1],)], "num_outputs": 2}, "num_outputs is 2, but the source gave 1"),
        ({"source": by_iteration, "cycle": True}, "this one is a callable"),
        ({"source": generate(), "cycle": True}, "pass its function"),
    ],
)
def test_a_bad_source_gets_a_clear_error(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        list(iterate(lambda: external_source(**arguments)))


@pytest.mark.filterwarnings("ignore:The external source node")
def test_an_operator_on_a_string_field_is_an_error_and_not_garbage():
    with pytest.raises(TypeError, match="holds strings"):
        iterate(lambda: fn.cast(external_source(BATCHES).filename, dtype=types.FLOAT))


class Late:
    """Its data is set after the graph is defined."""

    def by_batch(self):
        return self.data

    def by_sample(self, info):
        return self.data[info.idx_in_batch]

    def generate(self):
        yield self.data


@pytest.mark.parametrize("method", ["by_batch", "by_sample", "generate"])
def test_a_source_that_is_not_ready_is_told_of_the_early_read_and_both_remedies_work(method):
    batch = method != "by_sample"
    with pytest.raises(AttributeError, match=r"'data'.*reads the first item early.*fn\.external_s"):
        iterate(lambda: external_source(getattr(Late(), method), batch=batch))
    for define, options in [(fn.external_source, {}), (external_source, {"dtype": types.INT64})]:
        late = Late()
        with Pipeline(4, 1, prefetch_queue_depth=1) as pipe:
            pipe.set_outputs(define(getattr(late, method), batch=batch, **options))
        late.data = [np.array(i) for i in range(4)]
        assert pipe.run()[0].as_array().tolist() == [0, 1, 2, 3]


def test_the_early_read_is_named_for_an_empty_source_and_any_error():
    for source in ([], lambda: b"\xff".decode()):
        with pytest.raises((ValueError, RuntimeError), match="reads the first item early"):
            iterate(lambda source=source: external_source(source))


@pytest.mark.parametrize(
    ("placeholder", "options"),
    [(None, {}), (None, {"batch": False}), ([], {}), ((None, None), {"num_outputs": 2})],
)
def test_the_early_read_is_named_for_a_source_that_gives_a_placeholder(placeholder, options):
    with pytest.raises(ValueError, match=r"`source` gave .* reads the first item early"):
        iterate(lambda: external_source(lambda: placeholder, **options))


class ByPosition:
    def __init__(self, items):
        self.items = list(items)
        self.reverse = self.items.reverse

    def __getitem__(self, index):
        return self.items[index]


@pytest.mark.parametrize("kind", [list, deque, ByPosition])
def test_a_source_that_is_reordered_after_the_graph_is_defined_gives_each_sample_once(kind):
    numbers = kind(range(4))
    with Pipeline(4, 1) as pipe:
        pipe.set_outputs(external_source(numbers, batch=False))
    numbers.reverse()
    assert pipe.run()[0].as_array().tolist() == [3, 2, 1, 0]
