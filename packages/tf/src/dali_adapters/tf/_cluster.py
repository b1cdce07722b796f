"""This process's place among the workers of `tf.distribute`."""

import os
import sys
from typing import Any

import tensorflow as tf

_UNKNOWN = object()


def worker_shard() -> tuple[int, int]:
    """The rank and the number of workers, as `MultiWorkerMirroredStrategy` numbers them."""
    if (server := _joined_server()) not in (None, _UNKNOWN):
        cluster, job, task = (
            tf.train.ClusterSpec(server.cluster),
            server.job_name,
            server.task_index,
        )
    else:
        planned = tf.distribute.cluster_resolver.TFConfigClusterResolver()
        cluster, job, task = planned.cluster_spec(), planned.task_type, planned.task_id
    workers = [
        (name, index)
        for name in ("chief", "worker")
        if name in cluster.jobs
        for index in cluster.task_indices(name)
    ]
    # An evaluator, and the coordinator of parameter servers, read everything.
    if "ps" in cluster.jobs or (job, task) not in workers:
        return 0, 1
    return workers.index((job, task)), len(workers)


def check_worker_shard() -> None:
    """Refuse a cluster that `worker_shard` cannot see. This may start TensorFlow's runtime."""
    if _joined_server() is not _UNKNOWN or os.environ.get("TF_CONFIG"):
        return
    with tf.init_scope():
        devices = [tf.DeviceSpec.from_string(d.name) for d in tf.config.list_logical_devices()]
    if any(device.job in ("chief", "worker") for device in devices):
        raise RuntimeError(
            f"this process is one of a cluster, but TensorFlow {tf.__version__} does not show the "
            "loader which; pass shard=(rank, world), or describe the cluster in TF_CONFIG"
        )


def _joined_server() -> Any:
    """The cluster that a strategy has joined, or None; `_UNKNOWN` if the private name is gone.

    A strategy's scope belongs to one thread, and tf.data iterates on others. This is known to all
    of them, and asking for it starts no runtime.
    """
    try:
        return sys.modules["tensorflow.python.eager.context"].context()._collective_ops_server_def
    except (KeyError, AttributeError):
        return _UNKNOWN
