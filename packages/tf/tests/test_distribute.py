import json
import socket
import subprocess
import sys
from contextlib import ExitStack
from types import ModuleType

import keras
import numpy as np
import pytest
import tensorflow as tf

from dali_adapters import core
from dali_adapters.tf import Loader

IS_OLD_KERAS = keras.__version__.startswith("3.4.")


def distributed(strategy, loader, way):
    if way == "function":
        return strategy.distribute_datasets_from_function(loader.dataset)
    return strategy.experimental_distribute_dataset(loader.dataset())


@pytest.mark.parametrize("way", ["function", "dataset"])
def test_a_step_divides_one_batch_among_the_replicas(mirrored, way):
    samples = [{"id": i, "name": str(i), "words": [i] * (i % 3)} for i in range(9)]
    steps = distributed(mirrored, Loader(samples, batch_size=4), way)
    parts = [mirrored.experimental_local_results(step) for step in steps]
    found = [[part["id"].numpy().tolist() for part in step] for step in parts]
    assert found == [[[0, 1], [2, 3]], [[4, 5], [6, 7]], [[8], []]]
    words = [row for step in parts for part in step for row in part["words"].to_list()]
    assert words == [sample["words"] for sample in samples]


def test_padded_batches_keep_static_shapes_and_info_on_each_replica(mirrored):
    loader = Loader(range(5), batch_size=4, last_batch="pad", with_info=True)
    dataset = loader.dataset(tf.distribute.InputContext(num_replicas_in_sync=2))
    assert dataset.element_spec[0] == tf.TensorSpec([2], tf.int64)
    _, (_, info) = distributed(mirrored, loader, "function")
    masks = mirrored.experimental_local_results(info.mask)
    assert np.array(masks).tolist() == [[True, False], [False, False]]


REFUSED = pytest.mark.xfail(
    IS_OLD_KERAS, reason="it takes no distributed dataset", raises=ValueError, strict=True
)


@pytest.mark.parametrize("way", [pytest.param("function", marks=REFUSED), "plain"])
def test_keras_sees_each_sample_once_on_two_replicas(mirrored, recording_model, pairs, way):
    with mirrored.scope():
        model, trained, evaluated = recording_model()
    loader = Loader(pairs(9), batch_size=4, shuffle=True)
    dataset = loader.dataset() if way == "plain" else distributed(mirrored, loader, way)
    model.fit(dataset, epochs=2, verbose=0, shuffle=False)
    assert len(trained) == 2 * 3 * 2
    for epoch in (trained[:6], trained[6:]):
        assert sorted(np.concatenate(epoch)) == list(range(9))
    loss = model.evaluate(dataset, verbose=0)
    assert sorted(np.concatenate(evaluated)) == list(range(9))
    x, y = map(np.stack, zip(*pairs(9), strict=True))
    kernel, bias = model.get_weights()
    expected = np.mean((x @ kernel + bias - y) ** 2)
    if IS_OLD_KERAS:  # Its loss is off if the replicas get unequal rows, as with tf.data's batches.
        order = np.concatenate(evaluated).astype(int)
        expected = model.evaluate(tf.data.Dataset.from_tensor_slices((x[order], y[order])).batch(4))
    assert loss == pytest.approx(expected, rel=1e-5)


def test_a_context_for_another_shard_needs_an_explicit_one():
    context = tf.distribute.InputContext(2, 1, 2)
    with pytest.raises(ValueError, match=r"make a loader with shard=\(1, 2\)"):
        Loader(range(4), batch_size=2).dataset(context)
    [batch] = Loader(range(4), batch_size=2, shard=(1, 2)).dataset(context)
    assert batch.numpy().tolist() == [2, 3]


@pytest.mark.filterwarnings("error")
def test_one_process_and_tf_config_need_no_private_name(monkeypatch):
    def batches():
        loader = Loader(range(4), batch_size=2)
        return [batch.numpy().tolist() for batch in [*loader, *loader.dataset(context)]]

    monkeypatch.delenv("TF_CONFIG", raising=False)
    monkeypatch.setitem(sys.modules, "tensorflow.python.eager.context", ModuleType("renamed"))
    context = tf.distribute.InputContext()
    assert batches() == [[0, 1], [2, 3]] * 2
    cluster = {"worker": ["127.0.0.1:0", "127.0.0.1:0"]}  # Only read: no strategy joins it.
    task = {"type": "worker", "index": 1}
    monkeypatch.setenv("TF_CONFIG", json.dumps({"cluster": cluster, "task": task}))
    context = tf.distribute.InputContext(2, 1, 2)
    assert batches() == [[2, 3]] * 2


WORKER = """
import json, sys, time, warnings
from unittest import mock
import tensorflow as tf
from dali_adapters.tf import Loader

loader = Loader(range(17), batch_size=4, shuffle=True)
len(loader)
resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(
    tf.train.ClusterSpec({"worker": sys.argv[2:]}),
    task_type="worker", task_id=int(sys.argv[1]), num_accelerators={"GPU": 0}, rpc_layer="grpc",
)
strategy = tf.distribute.MultiWorkerMirroredStrategy(resolver)

def run(dataset):
    batches, total = [], 0
    for step in dataset:
        batches.append(strategy.experimental_local_results(step)[0].numpy().tolist())
        total += int(strategy.reduce("SUM", strategy.run(tf.reduce_sum, (step,)), axis=None))
    return batches, total

by_function = run(strategy.distribute_datasets_from_function(loader.dataset))
with warnings.catch_warnings(record=True) as caught:
    plain = run(strategy.experimental_distribute_dataset(loader.dataset()))
with mock.patch.dict(sys.modules, {"tensorflow.python.eager.context": None}):
    try:
        unseen = len(list(Loader(range(4), batch_size=2)))
    except RuntimeError as error:
        unseen = str(error)
messages = [str(w.message) for w in caught]
print(json.dumps([by_function, plain, messages, loader.state_dict(), unseen]))

# Exit while tf.data is still prefetching. Starting TensorFlow once more would take seconds.
slow = Loader(range(8), batch_size=1, shard=(0, 1), after=lambda x: time.sleep(0.01) or x)
prefetching = iter(slow.dataset().repeat().prefetch(100))
next(prefetching)
"""


def test_two_workers_take_their_own_shards_in_whole_batches_and_exit_cleanly(monkeypatch):
    monkeypatch.delenv("TF_CONFIG", raising=False)
    monkeypatch.setenv("no_grpc_proxy", "127.0.0.1")
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        addresses = [f"127.0.0.1:{server.getsockname()[1]}" for server in (a, b)]
    with ExitStack() as stack:
        workers = []
        for rank in range(2):
            command = [sys.executable, "-c", WORKER, str(rank), *addresses]
            workers.append(stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE)))
            stack.callback(workers[-1].kill)
        outputs = [worker.communicate(timeout=150)[0] for worker in workers]
    assert [worker.returncode for worker in workers] == [0, 0]
    for rank, output in enumerate(outputs):
        (batches, total), (pieces, plain_total), warnings, state, unseen = json.loads(output)
        expected = core.Loader(range(17), batch_size=4, shuffle=True, shard=(rank, 2))
        assert batches == [batch.tolist() for batch in expected]
        assert np.concatenate(pieces).tolist() == np.concatenate(list(expected)).tolist()
        assert total == plain_total == sum(range(17))
        assert any("distribute_datasets_from_function" in warning for warning in warnings)
        assert state == expected.state_dict()
        assert "pass shard=(rank, world)" in unseen
