"""What we know of other libraries' data sets and samplers. None of them is imported for it.

Thread safety is known of exact classes only, as a subclass may do anything.
"""

import bisect
import numbers
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from .._arrays.host import is_array_type
from .lazy import holds_shared_file

_CONTAINERS = (list, tuple, range, dict, np.ndarray, np.memmap)
_SAFE = {("torch", "TensorDataset"), ("h5py", "Dataset"), ("zarr", "Array")}
_FOLDERS = {("torchvision", "ImageFolder"), ("torchvision", "DatasetFolder")}


def is_known_safe(source: Any) -> bool:
    """Whether indexing `source` changes nothing and runs none of the user's code."""
    kind: type = type(source)
    name = _name(kind)
    if kind in (list, tuple) and holds_shared_file(source[:1]):
        return False
    if name == ("datasets", "Dataset"):
        return bool(source.format["type"] != "custom")
    if name in _FOLDERS:
        stock = getattr(source.loader, "__module__", "").startswith("torchvision.")
        return stock and source.transform is None and source.target_transform is None
    return name in _SAFE or is_container(source)


def wrapped_by(source: Any) -> Sequence[Any]:
    """The data sets and samplers inside one of torch's wrappers."""
    name = _name(type(source))
    if name == ("torch", "Subset"):
        return [source.dataset]
    if name in (("torch", "ConcatDataset"), ("torch", "StackDataset"), ("torch", "ChainDataset")):
        parts = source.datasets
        if isinstance(parts, Iterator):  # A chain may be given a generator, which we must not use.
            return ()
        return list(parts.values() if isinstance(parts, dict) else parts)
    if name == ("torch", "DataLoader"):
        return [source.dataset, source.sampler, source.batch_sampler]
    return () if (inner := sampler_of(source)) is None else [inner]


def origins(wrapper: Any, index: int) -> dict[int, Any]:
    """Where an item of one of torch's wrappers lies: an index for some of `wrapped_by`."""
    name = _name(type(wrapper))
    if name == ("torch", "Subset"):
        return {0: wrapper.indices[index]}
    if name == ("torch", "ConcatDataset"):
        starts = [0, *wrapper.cumulative_sizes]
        number = bisect.bisect_right(starts, index) - 1
        return {number: index - starts[number]}
    return dict.fromkeys(range(len(wrapped_by(wrapper))), index)


def sampler_of(batches: Any) -> Any:
    """The sampler inside torch's `BatchSampler`, or None."""
    is_torchs = ("torch", "BatchSampler") in map(_name, type(batches).__mro__)
    return getattr(batches, "sampler", None) if is_torchs else None


def own_shard(given: Any) -> tuple[int, int] | None:
    """The rank and the number of ranks, if a sampler or stream gives only one rank's share."""
    names = {_name(base) for base in type(given).__mro__}
    if ("torch", "DataLoader") in names:
        inside = given.batch_sampler, given.sampler, given.dataset
        return next(filter(None, map(own_shard, inside)), None)
    if _name(type(given)) == ("torch", "ChainDataset"):
        shards = set(map(own_shard, wrapped_by(given)))
        return shards.pop() if len(shards) == 1 else None
    if (inner := sampler_of(given)) is not None and (shard := own_shard(inner)):
        return shard
    if ("datasets", "IterableDataset") in names:
        return own_shard(getattr(given, "_distributed", None))
    if ("webdataset", "DataPipeline") in names:
        return _webdataset_shard(given)
    rank = getattr(given, "rank", None)
    world = getattr(given, "num_replicas", None) or getattr(given, "world_size", None)
    if isinstance(rank, numbers.Integral) and isinstance(world, numbers.Integral):
        return (int(rank), int(world)) if int(world) > 1 else None
    return None


def is_known_whole(sampler: Any) -> bool:
    """Whether `sampler` is known to give the order of all ranks together."""
    kind: type = type(sampler)
    if (inner := sampler_of(sampler)) is not None and not is_known_whole(inner):
        return False
    if _name(kind)[0] != "torch":
        return is_container(sampler)
    # With no generator each rank draws an order of its own, which only replacement allows.
    is_unseeded = getattr(sampler, "generator", True) is None
    return not is_unseeded or bool(getattr(sampler, "replacement", False))


def is_container(value: object) -> bool:
    """Whether `value` only holds its items, and so gives the same ones every time."""
    kind: type = type(value)
    return kind in _CONTAINERS or _is_plain_array(kind)


def _webdataset_shard(stream: Any) -> tuple[int, int] | None:
    library = sys.modules["webdataset"]
    if any(stage is library.split_by_node for stage in stream.pipeline):
        rank, world = library.utils.pytorch_worker_info()[:2]
        return (rank, world) if world > 1 else None
    return next(filter(None, map(own_shard, stream.pipeline)), None)


def _is_plain_array(kind: type) -> bool:
    return is_array_type(kind) and _name(kind)[0] in ("torch", "jaxlib", "tensorflow", "cupy")


def _name(kind: type) -> tuple[str, str]:
    return str(kind.__module__).partition(".")[0], kind.__name__
