"""This process's place among the workers of `tf.distribute`."""

import tensorflow as tf
from tensorflow.python.eager import context


def worker_shard() -> tuple[int, int]:
    """The rank and the number of workers, as `MultiWorkerMirroredStrategy` numbers them."""
    # A strategy's scope belongs to one thread, and tf.data iterates on others. The cluster that
    # the strategy joined is known to all of them, and asking for it starts no runtime.
    if server := context.context()._collective_ops_server_def:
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
