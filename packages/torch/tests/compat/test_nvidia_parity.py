"""Our iterators against `nvidia.dali.plugin.pytorch`, on stock pipelines."""

import inspect
import itertools

import numpy as np
import pytest
import torch
from nvidia.dali import fn, pipeline_def, types
from nvidia.dali.plugin import pytorch as nvidia
from nvidia.dali.plugin.base_iterator import LastBatchPolicy

import dali_adapters.torch as ours
from dali_adapters import core

pytestmark = pytest.mark.filterwarnings("ignore:Please set `reader_name`")
SAMPLES = 13


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    path = tmp_path_factory.mktemp("parity") / "sample"
    path.write_bytes(b"x")
    return [str(path)] * SAMPLES


@pipeline_def(num_threads=1, device_id=None)
def labels(files, shard_id, reader):
    return fn.readers.file(
        files=files, labels=list(range(SAMPLES)), name="reader", shard_id=shard_id, **reader
    )[1]


def four_epochs(iterator, explicit_reset):
    epochs = []
    for _ in range(4):
        length, size = len(iterator), iterator.size
        steps = [
            [(b["id"].shape, b["id"].dtype, b["id"].tolist()) for b in step] for step in iterator
        ]
        epochs.append((length, size, steps))
        if explicit_reset:
            iterator.reset()
    return epochs


@pytest.mark.parametrize("by", ["reader_name", "size"])
@pytest.mark.parametrize("stick", [False, True])
@pytest.mark.parametrize(("shards", "here"), [(1, [0]), (3, [0, 1, 2]), (2, [1])])
@pytest.mark.parametrize("pad", [False, True])
@pytest.mark.parametrize("policy", LastBatchPolicy)
def test_four_epochs_give_nvidias_batches_and_lengths(files, policy, pad, shards, here, stick, by):
    counting = {"reader_name": "reader"}
    if by == "size":
        counting = {"size": SAMPLES * len(here) // shards, "last_batch_padded": pad}
    reader = {"num_shards": shards, "pad_last_batch": pad, "stick_to_shard": stick}
    # Batch size, auto_reset, and whether the loop calls reset.
    for batch_size, auto_reset, explicit in [(4, False, True), (3, True, False), (2, False, False)]:
        expected, got = (
            four_epochs(
                module.DALIGenericIterator(
                    [labels(files, i, reader, batch_size=batch_size) for i in here],
                    ["id"],
                    last_batch_policy=policy,
                    auto_reset=auto_reset,
                    prepare_first_batch=batch_size != 2,
                    **counting,
                ),
                explicit,
            )
            for module in (nvidia, ours)
        )
        assert got == expected
        assert all(steps for _, _, steps in got)


@pytest.mark.parametrize(
    "name",
    ["DALIGenericIterator", "DALIClassificationIterator", "DALIRaggedIterator", "feed_ndarray"],
)
def test_the_signature_is_nvidias(name):
    def parameters(module):
        found = inspect.signature(getattr(module, name)).parameters.values()
        return [(p.name, p.kind, getattr(p.default, "name", p.default)) for p in found]

    assert parameters(ours) == parameters(nvidia)


def test_ragged_outputs_are_nvidias():
    rows = [np.arange(1, n + 1, dtype=np.float32) for n in (2, 0, 3, 1)]

    @pipeline_def(batch_size=4, num_threads=1, device_id=None)
    def ragged():
        x = fn.external_source(itertools.repeat(rows))
        return fn.pad(x), x + 0, x * 1

    def batch(module):
        kind = module.DALIRaggedIterator
        tags = [kind.DENSE_TAG, kind.SPARSE_LIST_TAG, kind.SPARSE_COO_TAG]
        return next(kind(ragged(), ["dense", "list", "coo"], output_types=tags))[0]

    torch.testing.assert_close(batch(ours), batch(nvidia), rtol=0, atol=0)


ONE_SHARD = {"num_shards": 1}


def attributes(iterator, names, pipes):
    found = {name: getattr(iterator, name) for name in names}
    assert found.pop("_pipes") == pipes
    found["_first_batch"] = found["_first_batch"] and found["_first_batch"][0]["id"].tolist()
    return {k: v.tolist() if isinstance(v, np.ndarray) else v for k, v in found.items()}


@pytest.mark.parametrize("kind", ["DALIGenericIterator", "DALIRaggedIterator"])
@pytest.mark.parametrize("counting", [{"reader_name": "reader"}, {"size": SAMPLES}])
@pytest.mark.parametrize("policy", [LastBatchPolicy.FILL, LastBatchPolicy.DROP])
def test_every_private_attribute_has_nvidias_value_at_every_step(files, kind, counting, policy):
    def make(module):
        pipes = [labels(files, i, {"num_shards": 2}, batch_size=2) for i in range(2)]
        options = {"auto_reset": True, "last_batch_policy": policy, **counting}
        return getattr(module, kind)(pipes, ["id"], **options), pipes

    (theirs, their_pipes), (mine, my_pipes) = make(nvidia), make(ours)
    names = set(vars(theirs))
    assert {"_size", "_counter", "_last_batch_policy", "_num_gpus"} < names
    for _ in range(12):
        assert attributes(mine, names, my_pipes) == attributes(theirs, names, their_pipes)
        assert (next(mine, None) is None) == (next(theirs, None) is None)
    assert mine._last_batch_policy == ours.LastBatchPolicy[policy.name]
    assert mine._last_batch_policy != ours.LastBatchPolicy.PARTIAL


@pytest.mark.parametrize("module", [nvidia, ours])
def test_a_program_can_shorten_the_epoch_and_a_subclass_can_restate_its_size(files, module):
    class Halved(module.DALIGenericIterator):
        size = property(lambda self: self._size // 2)

    iterator = Halved(labels(files, 0, ONE_SHARD, batch_size=2), ["id"], size=SAMPLES)
    iterator._size = 8
    assert (len(iterator), sum(1 for _ in iterator)) == (2, 4)


@pytest.mark.parametrize("auto_reset", [True, False])
@pytest.mark.parametrize("policy", LastBatchPolicy)
def test_a_subclasss_reset_is_called_when_nvidias_would_be(files, policy, auto_reset):
    def events(module):
        log = []

        class Logging(module.DALIGenericIterator):
            def reset(self):
                log.append("reset")
                super().reset()

        pipe = labels(files, 0, {"pad_last_batch": True}, batch_size=4)
        options = {"auto_reset": auto_reset, "last_batch_policy": policy}
        iterator = Logging(pipe, ["id"], reader_name="reader", **options)
        for _ in range(3):
            log.extend(batch["id"].tolist() for (batch,) in iterator)
            log.append("end")
        return log

    assert events(ours) == events(nvidia)
    assert events(ours).count("reset") == 2 + auto_reset


def test_every_name_of_nvidias_plugin_is_here():
    def is_its_own(value):
        home = getattr(value, "__module__", None) or getattr(value, "__name__", nvidia.__name__)
        return home.startswith("nvidia.dali.plugin")

    names = {name for name, value in vars(nvidia).items() if name[0] != "_" and is_its_own(value)}
    assert {"LastBatchPolicy", "to_torch_type", "fn"} < names
    assert {name for name in names if not hasattr(ours, name)} <= {"torch_utils"}
    assert ours.to_torch_type[types.FLOAT] is torch.float32
    assert ours.experimental.proxy is nvidia.experimental.proxy


@pytest.mark.parametrize("device", [None, "gpu"])
def test_a_torch_function_runs_in_a_pipeline_without_a_gpu(device):
    rows, seen = [np.arange(n, dtype=np.float32) for n in (2, 3)], []

    @core.pipeline_def(batch_size=2, num_threads=1, device_id=0)
    def graph():
        x = fn.external_source(lambda: rows).gpu()
        ours.fn.torch_python_function(x, function=seen.append, num_outputs=0, device=device)
        pair = ours.fn.torch_python_function(
            x, function=lambda t: (t.flip(0), t.sum()), num_outputs=2, device=device
        )
        swap = ours.TorchPythonFunction(
            lambda batch: [t + 1 for t in batch[::-1]], batch_processing=True
        )
        return *pair, swap(x.cpu())

    outputs = [[np.asarray(row).tolist() for row in batch.as_cpu()] for batch in graph().run()]
    assert outputs == [[[1, 0], [2, 1, 0]], [1, 3], [[1, 2, 3], [1, 2]]]
    assert type(seen[0]) is torch.Tensor


@pytest.mark.parametrize("module", [nvidia, ours])
def test_a_subclass_that_takes_the_prepared_batch_gets_it_once(files, module):
    class Taking(module.DALIGenericIterator):
        def __init__(self, *args, **kwargs):
            self._first_batch = None
            super().__init__(*args, **kwargs)

        def __next__(self):
            batch, self._first_batch = self._first_batch, None
            return batch or super().__next__()

    pipe = labels(files, 0, {"pad_last_batch": True}, batch_size=4)
    iterator = Taking(pipe, ["id"], reader_name="reader", auto_reset=True)
    for _ in range(2):
        assert [batch["id"][0].item() for (batch,) in iterator] == [0, 4, 8, 12]


def test_a_batch_cannot_be_put_back(files):
    iterator = ours.DALIGenericIterator(labels(files, 0, ONE_SHARD, batch_size=4), ["id"])
    with pytest.raises(AttributeError, match=r"call peek\(\)"):
        iterator._first_batch = next(iterator)
