"""NVIDIA's `DALIDataset`."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from .._adapter import feeding_a_dataset
from .elements import Elements, with_cardinality
from .fields import Form, infer_spec
from .inputs import Feeder, Input
from .passes import Passes


class DALIDataset(tf.data.Dataset):  # type: ignore[misc]
    """A dataset whose elements are tuples of a pipeline's outputs.

    Each pass over a pipeline of readers starts from its beginning and has no end. A pipeline with
    external sources gives one of their epochs for each pass, and one pass at a time.

    Args:
        pipeline: A pipeline, ours or NVIDIA's.
        output_dtypes: A type for each output. By default types and shapes are inferred.
        output_shapes: A shape for each output. It may add or leave out axes of size 1.
        batch_size: If given, it must be the pipeline's.
        dtypes: The older name of `output_dtypes`.
        shapes: The older name of `output_shapes`.

    NVIDIA's other arguments are accepted and ignored: the pipeline's own settings hold.
    """

    def __init__(
        self,
        pipeline: Any,
        output_dtypes: Any = None,
        output_shapes: Any = None,
        fail_on_device_mismatch: bool = True,
        *,
        batch_size: int | None = None,
        num_threads: int = 4,
        device_id: int | None = 0,
        exec_separated: bool = False,
        exec_dynamic: bool = False,
        prefetch_queue_depth: int = 2,
        cpu_prefetch_queue_depth: int = 2,
        gpu_prefetch_queue_depth: int = 2,
        dtypes: Any = None,
        shapes: Any = None,
    ) -> None:
        dtypes = _either("dtypes", output_dtypes, dtypes)
        shapes = _either("shapes", output_shapes, shapes)
        if isinstance(dtypes, tf.DType):
            dtypes, shapes = [dtypes], None if shapes is None else [shapes]
        with tf.init_scope(), feeding_a_dataset():
            passes = Passes(pipeline, self._feeder(pipeline))
            if batch_size not in (None, pipeline.max_batch_size):
                raise ValueError(
                    f"batch_size is {batch_size}, but the pipeline's is {pipeline.max_batch_size}; "
                    "set it on the pipeline"
                )
            rows = pipeline.max_batch_size if passes.are_endless else None
            declared = _Declared(passes.examples[0], dtypes, shapes, rows)
            elements = Elements(
                [declared.reshape(outputs) for outputs in passes.examples],
                declared.spec,
                remedy="cast or pad it in the pipeline, or correct output_dtypes and output_shapes",
            )
        dataset = elements.dataset(lambda: (declared.reshape(outputs) for outputs in passes.open()))
        if passes.are_endless:
            dataset = with_cardinality(dataset, tf.data.INFINITE_CARDINALITY)
        self._dataset = dataset
        super().__init__(dataset._variant_tensor)

    @property
    def element_spec(self) -> Any:
        """A spec for each output."""
        return self._dataset.element_spec

    def _inputs(self) -> list[tf.data.Dataset]:
        return [self._dataset]

    def _feeder(self, pipeline: Any) -> Feeder | None:
        return None


class DALIDatasetWithInputs(DALIDataset):
    """A `DALIDataset` that feeds external sources from other datasets. A pass ends when one does.

    `input_datasets` maps the name of each such source to a dataset of samples, or to an `Input`.
    """

    def __init__(
        self,
        pipeline: Any,
        *args: Any,
        input_datasets: Mapping[str, tf.data.Dataset | Input] | None = None,
        **kwargs: Any,
    ) -> None:
        self._fed = dict(input_datasets or {})
        super().__init__(pipeline, *args, **kwargs)

    def _feeder(self, pipeline: Any) -> Feeder | None:
        return Feeder(pipeline, self._fed) if self._fed else None


class _Declared:
    """The types and shapes that the user gave, if any."""

    def __init__(
        self, example: tuple[Any, ...], dtypes: Any, shapes: Any, rows: int | None
    ) -> None:
        for name, given in (("output_dtypes", dtypes), ("output_shapes", shapes)):
            if given is not None and len(given) != len(example):
                raise ValueError(
                    f"{name} has {len(given)} entries, but the pipeline has {len(example)} "
                    "outputs; give one for each, or leave it out"
                )
        self._dtypes = {str(index): dtype for index, dtype in enumerate(dtypes or ())}
        self._shapes = {str(index): tf.TensorShape(s) for index, s in enumerate(shapes or ())}
        self._rows = rows

    def spec(self, name: str, forms: Sequence[Form]) -> tf.TypeSpec:
        """The spec of an output."""
        spec = infer_spec(forms, rows=self._rows, prefer_ragged=True)
        dtype, shape = self._dtypes.get(name), self._shapes.get(name)
        if dtype is None and shape is None:
            return spec
        if shape is None or shape.rank is None:
            # NVIDIA's promises no shape here, so a later batch may have another.
            shape = [None] * spec.shape.rank
        return tf.TensorSpec(shape, dtype or spec.dtype)

    def reshape(self, outputs: tuple[Any, ...]) -> tuple[Any, ...]:
        """Give the outputs the axes of size 1 that their shapes have."""
        shapes = (self._shapes.get(str(index)) for index in range(len(outputs)))
        return tuple(map(reshaped, outputs, shapes))


def reshaped(output: Any, shape: tf.TensorShape | None) -> Any:
    """`output` with the axes of size 1 that `shape` has."""
    if not shape or not isinstance(output, tf.Tensor) or shape.is_compatible_with(output.shape):
        return output
    sizes = [size for size in output.shape if size != 1]
    # Those sizes go, in order, on the first axes that fit them. All other axes are 1.
    for axes in itertools.combinations(range(shape.rank), len(sizes)):
        placed = dict(zip(axes, sizes, strict=True))
        if shape.is_compatible_with(new := [placed.get(axis, 1) for axis in range(shape.rank)]):
            return tf.reshape(output, new)
    return output


def _either(name: str, current: Any, older: Any) -> Any:
    if current is not None and older is not None:
        raise ValueError(f"`{name}` is the older name of `output_{name}`; pass only one")
    return older if current is None else current
