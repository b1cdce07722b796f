"""Batches as the elements of a `tf.data.Dataset`."""

import dataclasses
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any

import tensorflow as tf

from dali_adapters.core.adapter import Structure, describe

from .._adapter import feeding_a_dataset
from .exit import delaying_exit
from .fields import Form, Values, carriers, form_of, infer_spec, pack, unpack, values_of

Batches = Generator[Any, None, None]
ChooseSpec = Callable[[str, Sequence[Form]], tf.TypeSpec]
"""The spec of a field, given its name and the forms that it has in the first batches."""


class Elements:
    """The layout of a dataset, learned from `examples` and checked against every batch.

    `remedy` is a format string that tells the user how to declare a field's `name` as `spec`.
    """

    def __init__(self, examples: Sequence[Any], choose: ChooseSpec, remedy: str) -> None:
        self._structure = Structure(examples[0])
        self.names = self._structure.names
        self._forms = list(zip(*map(self._forms_in, examples), strict=True))
        self._specs = list(map(choose, self.names, self._forms))
        self._remedy = remedy

    def dataset(self, batches: Callable[[], Batches], parts: int = 1) -> tf.data.Dataset:
        """A dataset whose every pass calls `batches`, and gives each one in `parts` elements."""

        def generate() -> Iterator[Any]:
            with closing(batches()) as source:
                while True:
                    with delaying_exit(), feeding_a_dataset():
                        try:
                            fields = self._values(next(source))
                        except StopIteration:
                            return
                    yield from map(self._packed, _divided(fields, parts))

        # With dense carriers alone, tf.data takes the arrays' memory as it is.
        signature = tuple(map(carriers, self._specs))
        dataset = tf.data.Dataset.from_generator(generate, output_signature=signature)
        build = tf.autograph.experimental.do_not_convert(
            lambda *fields: _plain(self._structure.build(map(unpack, fields)))
        )
        return dataset.map(build).with_options(dataset_options())

    def _forms_in(self, batch: Any) -> list[Form]:
        return [
            form_of(values)._replace(is_list=isinstance(field, list))
            for values, field in zip(
                self._values(batch), self._structure.leaves(batch), strict=True
            )
        ]

    def _values(self, batch: Any) -> list[Values]:
        fields = []
        for name, field in zip(self.names, self._structure.leaves(batch, "a batch"), strict=True):
            try:
                fields.append(values_of(field))
            except TypeError as error:
                raise TypeError(
                    f"{describe(name)} cannot be part of a tf.data.Dataset: {error}. Convert it "
                    "or leave it out, and group fields in tuples or dicts"
                ) from None
        return fields

    def _packed(self, fields: Sequence[Values]) -> tuple[Any, ...]:
        packed = tuple(map(pack, fields, self._specs))
        for index in (index for index, arrays in enumerate(packed) if arrays is None):
            name, form = self.names[index], form_of(fields[index])
            wider = infer_spec([*self._forms[index], form], rows=None, prefer_ragged=True)
            raise ValueError(
                f"{describe(name)} is {tf.as_dtype(form.dtype).name} with {form.rows} rows of "
                f"shape {' and '.join(map(str, sorted(form.shapes)[:3]))} in this batch, but the "
                f"dataset declares {_spelled(self._specs[index])}; "
                + self._remedy.format(name=name, spec=_spelled(wider))
            )
        return packed


def with_cardinality(dataset: tf.data.Dataset, count: int) -> tf.data.Dataset:
    """Declare that a pass has `count` elements, which may be `tf.data.INFINITE_CARDINALITY`."""
    # assert_cardinality would fail the rest of a resumed epoch, which is shorter. A choice among
    # datasets counts as infinite if one of them is, and yet ends when the chosen one does.
    always_first = tf.data.Dataset.range(1).repeat()
    endless = tf.data.Dataset.choose_from_datasets([dataset, dataset.repeat()], always_first)
    return endless.take(count)


def dataset_options() -> tf.data.Options:
    """The options that our datasets have."""
    options = tf.data.Options()
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    # The source prefetches by itself, and counts a batch as delivered when tf.data takes it.
    options.experimental_optimization.inject_prefetch = False
    options.experimental_warm_start = False
    # Dropping an iterator can wait for the autotuner to wake, which stalls an epoch's end.
    options.autotune.enabled = False
    return options


def _divided(fields: list[Values], parts: int) -> Iterator[list[Values]]:
    """Runs of consecutive rows, as equal as can be. A scalar goes with every one."""
    if parts == 1:
        yield fields
        return
    counts = [form_of(field).rows for field in fields]
    if len(lengths := {count for count in counts if count is not None}) != 1:
        raise ValueError(
            f"the fields of a batch have {sorted(lengths)} rows, so it cannot be divided among "
            f"{parts} replicas; give each field one row for each sample"
        )
    rows = lengths.pop()
    for part in range(parts):
        run = slice(-(-rows * part // parts), -(-rows * (part + 1) // parts))
        yield [f if count is None else f[run] for f, count in zip(fields, counts, strict=True)]


def _plain(tree: Any) -> Any:
    """`tree` in the containers that tf.data knows."""
    if isinstance(tree, Mapping):
        return {key: _plain(child) for key, child in tree.items()}
    if isinstance(tree, tuple):
        return getattr(tree, "_make", tuple)(map(_plain, tree))
    if dataclasses.is_dataclass(tree):
        return {field.name: _plain(getattr(tree, field.name)) for field in dataclasses.fields(tree)}
    return tree


def _spelled(spec: tf.TypeSpec) -> str:
    """The code that makes `spec`."""
    shape = None if spec.shape.rank is None else spec.shape.as_list()
    if isinstance(spec, tf.TensorSpec):
        return f"tf.TensorSpec({shape}, {spec.dtype!r})"
    return f"tf.RaggedTensorSpec({shape}, {spec.dtype!r}, ragged_rank={spec.ragged_rank})"
