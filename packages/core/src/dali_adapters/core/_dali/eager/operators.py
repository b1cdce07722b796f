"""DALI's operators, run at once on a batch by its dynamic mode."""

import functools
import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from types import ModuleType
from typing import Any

import numpy as np
from nvidia.dali import fn, types
from nvidia.dali.experimental import dynamic
from nvidia.dali.tensors import TensorListGPU

from ..._arrays.classify import array_info
from ..._arrays.host import to_numpy
from .. import internals
from ..availability import gpu_count
from ..dropin.feeding import TENSOR_LISTS, contiguous, prepare, settled
from ..graph.outputs import packed

_REFUSED = {
    "seed": "take the operator from eager.rng_state(seed)",
    "preserve": "an eager operator always runs; leave it out",
    "bytes_per_sample_hint": "an eager operator allocates what it needs; leave it out",
}


class Operators:
    """A level of the tree of operators that `nvidia.dali.fn` has. `rng` drives the random ones."""

    def __init__(self, path: tuple[str, ...] = (), rng: Any = None) -> None:
        self._path, self._rng = path, rng

    def __getattr__(self, name: str) -> Any:
        path = (*self._path, name)
        found = None if name.startswith("_") else _find(path)
        if found is None:
            raise AttributeError(f"there is no eager operator {'.'.join(path)}")
        if isinstance(found, ModuleType):
            made: Any = Operators(path, self._rng)
        else:
            run = Reader if isinstance(found, type) else _call
            made = functools.partial(run, ".".join(path), found, self._rng)
            made.__doc__ = found.__doc__
        setattr(self, name, made)
        return made

    def __dir__(self) -> list[str]:
        level = dynamic.math if self._path == ("math",) else _lookup(fn, self._path)
        names = {*dir(level), "math"}
        return sorted(name for name in names if name[0] != "_" and _find((*self._path, name)))


def random_operators(seed: int | None) -> Operators:
    """The tree of operators, with a generator of its own."""
    return Operators(rng=dynamic.random.RNG(seed))


def _lookup(root: Any, path: tuple[str, ...]) -> Any:
    return functools.reduce(lambda level, name: getattr(level, name, None), path, root)


def _find(path: tuple[str, ...]) -> Any:
    """The dynamic-mode function, reader class or module for a name of `fn`."""
    if path[0] == "math":
        return _lookup(dynamic, path)
    if path == ("shapes",):
        return internals.operators.dynamic_shapes(dynamic)
    graph_operator = _lookup(fn, path)
    schema = internals.operators.schema_of(graph_operator)
    if schema is None and not isinstance(graph_operator, ModuleType):
        return None
    if schema is not None and "readers" in path:
        return _lookup(dynamic, (*path[:-1], internals.operators.traits_of(schema).class_name))
    found = _lookup(dynamic, path)
    if (
        found is None
        and schema is not None
        and not internals.operators.traits_of(schema).is_stateful
    ):
        # Dynamic mode left out the old names, such as `image_decoder`.
        return _lookup(dynamic, tuple(internals.operators.present_name(schema).split(".")))
    return found


def _call(name: str, operator: Any, rng: Any, /, *inputs: Any, **arguments: Any) -> Any:
    _refuse(name, arguments)
    arguments.pop("name", None)  # It only labels an operator within a graph.
    schema = internals.operators.schema_of(operator)
    traits = None if schema is None else internals.operators.traits_of(schema)
    if traits and traits.is_random:
        if rng is None:
            raise TypeError(f"eager.{name} is random; call eager.rng_state(seed).{name}")
        arguments["rng"] = rng
    if traits and not traits.runs_on_cpu and not gpu_count():
        raise RuntimeError(f"eager.{name} has no CPU version, and no GPU was found")
    # A decoder reads constants and tensors alike, and is slow to make anew for each constant.
    if schema is not None and "decode" not in name:
        keys = [k for k, v in arguments.items() if internals.dynamic.is_constant(schema, k, v)]
        if constants := {key: arguments.pop(key) for key in keys}:
            operator = internals.dynamic.with_constants(operator, constants)
    batches = [_input(name, index, value) for index, value in enumerate(inputs)]
    arguments = {key: _argument(value) for key, value in _placed(arguments).items()}
    given = [value for value in (*batches, *arguments.values()) if isinstance(value, dynamic.Batch)]
    if not given and arguments.get("batch_size") is None:
        raise TypeError(f"eager.{name} was given no batch, so it needs `batch_size`")
    return evaluate(operator, batches, arguments)


def evaluate(operator: Callable[..., Any], inputs: list[Any], arguments: dict[str, Any]) -> Any:
    """Call a dynamic-mode operator on its inputs' GPU, wait for it, and give TensorLists."""
    gpus = [value.device for value in inputs if isinstance(value, dynamic.Batch)]
    on_gpu: AbstractContextManager[Any] = next(
        (device for device in gpus if device.device_type == "gpu"), nullcontext()
    )
    with on_gpu, dynamic.EvalMode.sync_full:
        return _each(_result, operator(*inputs, **arguments))


def _result(batch: Any) -> Any:
    return contiguous(internals.operators.tensor_list_of(batch))


def _each(function: Callable[[Any], Any], outputs: Any) -> Any:
    if isinstance(outputs, dict):
        return {key: function(output) for key, output in outputs.items()}
    if isinstance(outputs, tuple):
        return tuple(map(function, outputs)) if len(outputs) > 1 else function(outputs[0])
    return function(outputs)


def _refuse(name: str, arguments: dict[str, Any]) -> None:
    for key in sorted(_REFUSED.keys() & arguments.keys()):
        raise TypeError(f"eager.{name} does not take `{key}`: {_REFUSED[key]}")


def _placed(arguments: dict[str, Any]) -> dict[str, Any]:
    """Without a GPU every operator runs on the CPU. Dynamic mode calls "mixed" "gpu"."""
    if arguments.get("device") not in ("mixed", "gpu"):
        return arguments
    return {**arguments, "device": "gpu" if gpu_count() else "cpu"}


def _input(name: str, index: int, value: Any) -> Any:
    if isinstance(value, (int, float, types.ScalarConstant)):
        return constant(value)
    try:
        return dynamic.as_batch(settled(prepare(value)))
    except (TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"input {index} of eager.{name}: {error}") from error


def _argument(value: Any) -> Any:
    """A TensorList or a list of arrays is a value for each sample; one array is for all."""
    is_samples = isinstance(value, list) and value and all(map(_is_array, value))
    if is_samples or isinstance(value, TENSOR_LISTS):
        batch = settled(prepare(value))
        return dynamic.as_batch(batch.as_cpu() if isinstance(batch, TensorListGPU) else batch)
    return constant(value)


def _is_array(value: Any) -> bool:
    return not isinstance(value, np.generic) and array_info(value) is not None


def constant(value: Any) -> Any:
    """A value for all samples, in the type that a pipeline would give it."""
    if isinstance(value, types.ScalarConstant):
        return np.array(value.value, types.to_numpy_type(value.dtype))
    if array_info(value) is None:
        return value
    return np.array(internals.operators.narrowed(to_numpy(value)), order="C")


class Reader(Iterator[Any]):
    """The batches of a reader. Each `iter()` is a whole epoch, whose last batch may be short."""

    def __init__(self, name: str, kind: Any, rng: Any, /, **arguments: Any) -> None:
        _refuse(name, arguments)
        self._batch_size: int = arguments.pop("batch_size", None) or 0
        if self._batch_size < 1:
            raise TypeError(f"eager.{name} needs a positive `batch_size`")
        if rng is not None:
            arguments["seed"] = rng()
        self._keeps_padding = bool(arguments.pop("pad_last_batch", False))
        # With padding, no batch reaches into the next epoch.
        self._reader = kind(self._batch_size, pad_last_batch=True, **_placed(arguments))
        self._meta = self._reader.get_metadata(self._batch_size)
        self._shard = self._meta["shard_id"]
        self._epoch: Iterator[Any] | None = None
        self._left = 0

    def __len__(self) -> int:
        return math.ceil(self._samples() / self._batch_size)

    def __iter__(self) -> "Reader":
        self._finish()
        return self

    def __next__(self) -> Any:
        if self._epoch is None:
            self._epoch, self._left = self._reader.next_epoch(self._batch_size), self._samples()
        if self._left <= 0:
            self._finish()
            raise StopIteration
        rows, self._left = self._left, self._left - self._batch_size
        with dynamic.EvalMode.sync_full:
            outputs = _each(_result, next(self._epoch))
        if rows >= self._batch_size or self._keeps_padding:
            return outputs
        return _each(lambda batch: packed(batch, range(rows)), outputs)

    def _samples(self) -> int:
        shards: int = self._meta["number_of_shards"]
        size: int = self._meta["epoch_size_padded" if self._keeps_padding else "epoch_size"]
        return int((self._shard + 1) * size // shards - self._shard * size // shards)

    def _finish(self) -> None:
        if self._epoch is None:
            return
        with suppress(StopIteration):
            while True:
                next(self._epoch)
        self._epoch = None
        if not self._meta["stick_to_shard"]:
            self._shard = (self._shard + 1) % self._meta["number_of_shards"]
