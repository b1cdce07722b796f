"""One of two `jax.distributed` processes with two CPU devices each. Prints what it saw as JSON."""

import json
import sys

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from dali_adapters.core import external_source, pipeline_def
from dali_adapters.jax import DALIGenericIterator, Loader, data_iterator

rank, address = int(sys.argv[1]), sys.argv[2]
early = Loader(range(10), batch_size=3)
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 2)
# Gloo would listen on the host's address. Without it, any collective in a loader would also fail.
jax.config.update("jax_cpu_collectives_implementation", None)
jax.distributed.initialize(
    address,
    num_processes=2,
    process_id=rank,
    cluster_detection_method="deactivate",
    coordinator_bind_address=address,
    initialization_timeout=120,
)


def sharded(grid, *spec):
    return NamedSharding(Mesh(np.array(jax.devices())[np.array(grid)], ("data", "model")), P(*spec))


def shards(array):
    """The global shape, and the place and values of each shard that this process holds."""
    held = [
        ([part.indices(size) for part, size in zip(s.index, array.shape, strict=True)], s.data)
        for s in array.addressable_shards
    ]
    return {"shape": array.shape, "shards": [(index, data.tolist()) for index, data in held]}


def refusal(source, sharding, **options):
    try:
        list(
            Loader(source, **{"batch_size": 4, "last_batch": "drop", **options}, sharding=sharding)
        )
    except ValueError as error:
        return str(error)


BY_PROCESS, ACROSS = [[0, 1], [2, 3]], [[0, 2], [1, 3]]
ROWS = sharded(BY_PROCESS, ("data", "model"))
SHARDINGS = {
    "rows": ROWS,
    "model axis within a process": sharded(BY_PROCESS, "data", "model"),
    "model axis across processes": sharded(ACROSS, "data", "model"),
    "replicas across processes": sharded(ACROSS, "data"),
    "replicated": sharded(BY_PROCESS),
    "reversed": sharded([[3, 2], [1, 0]], ("data", "model")),
    "interleaved": sharded(ACROSS, ("data", "model")),
}
samples = [np.array([row, 100 + row], np.int32) for row in range(21)]
seen = {"early": [batch.tolist() for batch in early]}

for name, sharding in SHARDINGS.items():
    options = {"shuffle": True, "last_batch": "pad", "with_info": True}
    with Loader(samples, batch_size=4, sharding=sharding, **options) as loader:
        steps = [[shards(a) for a in (batch, info.indices, info.mask)] for batch, info in loader]
        next(iter(loader))
        seen[name] = {"steps": steps, "len": len(loader), "state": loader.state_dict()}

own = Loader(range(100 * rank, 100 * rank + 2), batch_size=2, sharding=ROWS, shard=(0, 1))
seen["own sources"] = [shards(batch) for batch in own]
local = NamedSharding(Mesh(np.array(jax.local_devices()), ("data",)), P("data"))
seen["local mesh"] = [batch.tolist() for batch in Loader(range(8), batch_size=2, sharding=local)]

words = [{"words": [1] * (1 + row // 8)} for row in range(16)]
seen["refusals"] = {
    "short": refusal(samples, ROWS, last_batch="partial"),
    "whole": refusal(samples[:16], ROWS, last_batch="partial"),
    "stream": refusal(lambda: iter(samples), ROWS, last_batch="partial"),
    "loose pad": refusal(words, ROWS, pad={"words": None}),
    "varying": refusal(words, ROWS),
    "skips": refusal(samples, ROWS, max_errors=1),
    "shard": refusal(samples, SHARDINGS["replicated"], shard=(rank, 2)),
}


@data_iterator(output_map=["x"], size=8, sharding=ROWS)
def numbered(shard_id, num_shards):
    return external_source(lambda: np.array([[shard_id, num_shards]], np.int32))


seen["iterator"] = shards(next(numbered(batch_size=4))["x"])
single = pipeline_def(lambda: external_source(lambda: np.array([rank, rank + 10], np.int32)))
pipeline = single(batch_size=2, num_threads=1, device_id=None)
seen["one pipeline"] = shards(next(DALIGenericIterator(pipeline, ["x"], sharding=ROWS))["x"])
try:
    data_iterator(numbered.__wrapped__, ["x"], sharding=SHARDINGS["replicated"])(batch_size=1)
except ValueError as error:
    seen["refusals"]["no seed"] = str(error)
print(json.dumps(seen), flush=True)
jax.distributed.shutdown()
