"""Our spelling of the arguments that other loaders take."""

import inspect
from collections.abc import Collection
from inspect import Parameter

_INSTEAD = {
    # torch's DataLoader
    "dataset": "pass it first, or as source=",
    "num_workers": "pass workers=, or leave it out for all CPUs; they are threads by default",
    "drop_last": 'pass last_batch="drop"',
    "collate_fn": "pass collate=",
    "batch_sampler": "pass batches=",
    "pin_memory": "leave it out, as batches arrive on the GPU that device= chooses",
    "pin_memory_device": "pass device=",
    "prefetch_factor": "pass prefetch=, which counts the batches of all workers together",
    "persistent_workers": "leave it out, as workers last from one epoch to the next",
    "worker_init_fn": "leave it out, and give `read` a parameter named rng for its randomness",
    "generator": "pass seed=",
    "multiprocessing_context": "pass processes=True",
    "in_order": "leave it out, as batches always come in order",
    "timeout": "leave it out, and set a timeout in `read`",
    "transform": "pass read=, or graph= for DALI's operators",
    # DALI, tf.data and Grain
    "num_threads": "pass workers=",
    "device_id": 'pass device="cuda:N"',
    "shard_id": "pass shard=(rank, world)",
    "num_shards": "pass shard=(rank, world)",
    "random_shuffle": "pass shuffle=",
    "prefetch_queue_depth": "pass prefetch=",
    "last_batch_policy": 'pass last_batch="partial", "drop" or "pad"',
    "drop_remainder": 'pass last_batch="drop"',
    "worker_count": "pass workers=",
}


def refuse_foreign_names(kind: type, positional: int, names: Collection[str]) -> None:
    """Say what to pass instead of each such argument, unless the class `kind` takes it."""
    if positional < 2 and not _INSTEAD.keys() & names:
        return
    taken = inspect.signature(inspect.getattr_static(kind, "__init__")).parameters
    kinds = [each.kind for each in taken.values()]
    if Parameter.VAR_KEYWORD in kinds or Parameter.VAR_POSITIONAL in kinds:
        return
    by_position = [name for name, each in taken.items() if each.kind is not each.KEYWORD_ONLY]
    if positional > 1 and by_position == ["self", "source"]:
        raise TypeError(
            f"{kind.__name__} takes only its source by position; name the rest, as batch_size=32"
        )
    if foreign := [name for name in names if name in _INSTEAD and name not in taken]:
        lines = (f"{kind.__name__} has no argument {name}; {_INSTEAD[name]}" for name in foreign)
        raise TypeError("\n".join(lines))
