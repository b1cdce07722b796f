"""NVIDIA's operation for TensorFlow 1 graphs, and the small functions of its plugin."""

import threading
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

import numpy as np
import tensorflow as tf

from dali_adapters import core

from .._adapter import feeding_a_dataset
from .dali_dataset import reshaped
from .passes import Outputs


def DALIIterator() -> Any:
    """`DALIIteratorWrapper`."""
    return DALIIteratorWrapper


@tf.autograph.experimental.do_not_convert  # type: ignore[untyped-decorator]
def DALIIteratorWrapper(
    pipeline: Any = None,
    serialized_pipeline: bytes | None = None,
    sparse: Sequence[bool] = (),
    shapes: Sequence[Any] = (),
    dtypes: Sequence[tf.DType] = (),
    *ignored: Any,
    **also_ignored: Any,
) -> list[Any]:
    """Add an operation to the graph that gives the pipeline's next outputs whenever it runs.

    `dtypes` has a type for each output. `shapes` may have a shape for each, and `sparse` a flag
    that makes it a `tf.SparseTensor`. Of NVIDIA's other arguments, the pipeline's own hold.
    """
    if tf.executing_eagerly():
        raise TypeError("DALIIterator is for a session or a tf.function; here, use DALIDataset")
    if serialized_pipeline is not None:
        pipeline = core.Pipeline.deserialize(serialized_pipeline)
    with feeding_a_dataset():
        outputs = Outputs(pipeline)
        count = len(outputs.peek())
    if count != len(dtypes) or max(len(shapes), len(sparse)) > count:
        raise ValueError(f"the pipeline has {count} outputs; give a type for each in `dtypes`")
    specs = [
        tf.SparseTensorSpec(None, dtype) if is_sparse else tf.TensorSpec(shape or None, dtype)
        for dtype, shape, is_sparse in zip_longest(dtypes, shapes, sparse)
    ]
    lock = threading.Lock()  # Two threads that run one pipeline deadlock.

    def step() -> list[Any]:
        with lock:
            return list(map(_fitted, range(count), next(outputs), specs))

    return [
        tf.ensure_shape(result, spec.shape) if isinstance(spec, tf.TensorSpec) else result
        for result, spec in zip(tf.py_function(step, [], specs), specs, strict=True)
    ]


def _fitted(number: int, output: Any, spec: tf.TypeSpec) -> Any:
    if isinstance(spec, tf.SparseTensorSpec):
        rows = [np.asarray(row) for row in output]
        indices = [(row, *at) for row, array in enumerate(rows) for at in np.ndindex(array.shape)]
        shape = [len(rows), *np.max([array.shape for array in rows], axis=0)]
        values = np.concatenate([array.ravel() for array in rows])
        return tf.SparseTensor(np.array(indices, np.int64).reshape(-1, len(shape)), values, shape)
    output = reshaped(output, spec.shape)
    if isinstance(output, list) or not spec.is_compatible_with(output):
        found = (
            "has several shapes"
            if isinstance(output, list)
            else f"is {tf.type_spec_from_value(output)}"
        )
        raise ValueError(f"output {number} {found}, but `dtypes` and `shapes` declare {spec}")
    return output


def serialize_pipeline(pipeline: Any) -> bytes:
    """The pipeline, as `serialized_pipeline` takes it."""
    return bytes(pipeline.serialize())


def dataset_compatible_tensorflow() -> bool:
    """Whether this TensorFlow is new enough for NVIDIA's datasets. All that we support are."""
    return True
