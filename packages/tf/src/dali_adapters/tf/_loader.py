"""The loader for TensorFlow."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import tensorflow as tf

from dali_adapters.core.adapter import Adapter, BaseLoader, get_adapter, pads

from ._adapter import DatasetOnHost, feeding_a_dataset
from ._cluster import check_worker_shard
from ._data.elements import Batches, Elements, with_cardinality
from ._data.fields import Form, infer_spec
from ._data.trail import trails
from ._memory import explaining_gpu_memory

# A dataset's spec is inferred from at least this many samples, and this many batches.
_PEEKED_SAMPLES = 32
_PEEKED_BATCHES = 2

_AUTOMATIC = DatasetOnHost()


@dataclass(frozen=True, eq=False, repr=False)
class Loader(BaseLoader):
    """Batches of `tf.Tensor`, in exact and resumable epochs. Text arrives as `tf.string`.

    The rank and the number of ranks come from `tf.distribute`, or from ``TF_CONFIG``.
    """

    def adapter(self) -> Adapter:
        """TensorFlow's adapter."""
        return _AUTOMATIC if self.device == "auto" else get_adapter("tf")

    def __iter__(self) -> Iterator[Any]:
        """One whole epoch; or after `load_state_dict`, the rest of one."""
        if self.shard is None:
            check_worker_shard()
        with explaining_gpu_memory():
            yield from super().__iter__()

    def peek(self, count: int = 1) -> list[Any]:
        """Up to `count` batches of the source's first samples, using up no sample and no epoch."""
        with explaining_gpu_memory():
            return super().peek(count)

    def dataset(
        self,
        input_context: tf.distribute.InputContext | None = None,
        *,
        specs: Mapping[str, tf.TensorSpec | tf.RaggedTensorSpec] | None = None,
    ) -> tf.data.Dataset:
        """This loader as a dataset, each pass over which is one epoch.

        The `element_spec` is inferred from the source's first samples, without using them up.
        tf.data runs on the host, so under ``device="auto"`` the loader does too.

        Args:
            input_context: What ``strategy.distribute_datasets_from_function(loader.dataset)``
                passes. Each batch is then divided among the replicas of this process.
            specs: The specs of fields whose first samples do not show how they vary, batch axis
                included. Nested fields are named as in ``"target.boxes"``.
        """
        declared = _checked_specs(specs or {})
        parts = self._local_replicas(input_context) if input_context else 1
        with tf.init_scope(), feeding_a_dataset():
            rows = self.batch_size or _PEEKED_SAMPLES
            examples = self.peek(max(_PEEKED_BATCHES, -(-_PEEKED_SAMPLES // rows)))
            if not examples:
                raise ValueError(
                    "the loader gives no batch to infer a dataset's spec from; lower batch_size, "
                    'or use last_batch="partial"'
                )
            elements = Elements(
                examples,
                lambda name, forms: declared.get(name) or self._spec(name, forms, parts),
                remedy='call dataset(specs={{"{name}": {spec}}})',
            )
        if unknown := declared.keys() - elements.names:
            raise ValueError(
                f'`specs` names field "{min(unknown)}", but a batch has the fields {elements.names}'
            )
        # Keras takes the cardinality for a number of steps, so it is declared only if it is one.
        by_steps = parts == 1 if input_context else not self._risks_rebatching()
        count = self._length() if by_steps else None
        dataset = elements.dataset(partial(self._pass, count), parts)
        return dataset if count is None else with_cardinality(dataset, count)

    def _pass(self, count: int | None) -> Batches:
        trail = trails.get(self)
        with closing(cast(Batches, iter(self))) as batches:
            for number, batch in enumerate(batches, 1):
                # tf.data asks for no more than it was promised, and would cut the epoch short.
                if number == count and any(True for _ in batches):
                    raise ValueError(
                        f"the epoch has more than the {count} batches that the loader had when "
                        "dataset() was called; call it again when the source or sampler grows"
                    )
                if trail:
                    trail.record(self.state_dict(), batches=1)
                yield batch
        if trail:
            trail.record(self.state_dict(), batches=0)

    def _spec(self, name: str, forms: Sequence[Form], parts: int) -> tf.TypeSpec:
        is_full = self.last_batch == "pad" or (self.last_batch == "drop" and not self.max_errors)
        size = self.batch_size
        is_fixed = is_full and all(form.rows == size for form in forms)
        rows = size // parts if size and is_fixed and size % parts == 0 else None
        field = name.partition(".")[2] if self.with_info and name.startswith("0") else name
        # `after` may move a ragged field, or make it dense.
        is_listed = self.ragged and all(form.is_list for form in forms)
        if is_listed if self.after else field in (self.ragged or ()):
            return infer_spec(forms, rows=rows, prefer_ragged=True, lengths_vary=True)
        if None in (axes := self._padded_axes(name)):
            spec = infer_spec(forms, rows=rows, prefer_ragged=False)
            return tf.TensorSpec([rows, *axes, *spec.shape[1 + len(axes) :]], spec.dtype)
        # What the user's own functions make dense in every batch is meant to be dense.
        return infer_spec(forms, rows=rows, prefer_ragged=not (self.collate or self.after))

    def _padded_axes(self, name: str) -> tuple[int | None, ...]:
        """Those of the longest name in `pad` that `name` ends in, as `after` may nest a field."""
        for field, pad in sorted(pads(self.pad).items(), key=lambda entry: -len(entry[0])):
            if f".{name}".endswith(f".{field}.values" if field else ".values"):
                return pad.axes
        return ()

    def _length(self) -> int | None:
        try:
            return len(self)
        except TypeError:
            return None

    def _local_replicas(self, context: tf.distribute.InputContext) -> int:
        asked, own = (
            (context.input_pipeline_id, context.num_input_pipelines),
            self.adapter().shard(),
        )
        if self.shard is None and asked != own:
            raise ValueError(
                f"the strategy asks for the shard {asked}, but this process has {own}; make a "
                f"loader with shard={asked} for it"
            )
        return int(context.num_replicas_in_sync // context.num_input_pipelines)

    def _risks_rebatching(self) -> bool:
        if self.adapter().shard()[1] == 1:
            return False
        warnings.warn(
            "with several workers, experimental_distribute_dataset cuts each worker's batch into "
            "smaller steps; use strategy.distribute_datasets_from_function(loader.dataset)",
            stacklevel=3,
        )
        return True


# The decorator lets editors see the arguments. Programs may still add attributes of their own.
del Loader.__setattr__, Loader.__delattr__


def _checked_specs(specs: Mapping[str, tf.TypeSpec]) -> dict[str, tf.TypeSpec]:
    for name, spec in specs.items():
        if isinstance(spec, tf.RaggedTensorSpec) and spec.shape.rank and spec.ragged_rank:
            if spec.shape[spec.ragged_rank + 1 :].is_fully_defined():
                continue
        elif isinstance(spec, tf.TensorSpec):
            continue
        raise TypeError(
            f'specs["{name}"] is {spec!r}; pass a tf.TensorSpec, or a tf.RaggedTensorSpec whose '
            "ragged_rank covers every axis that varies"
        )
    return {str(name): spec for name, spec in specs.items()}
