"""Choose how `vision.decode` joins the graph that is being defined."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from nvidia.dali import Pipeline, fn
from nvidia.dali.data_node import DataNode
from nvidia.dali.pipeline import do_not_convert

from ..._images.formats import admitted
from ..._images.options import Options
from ..._images.resample import resample
from .. import internals
from ..availability import gpu_count
from ..graph.trace import current_tracer
from . import operators
from .host import CpuDecoder, HeaderCheck


@do_not_convert  # type: ignore[untyped-decorator]
def decode_node(encoded: Any, options: Options) -> DataNode:
    """A field of a loader's sample is decoded on its workers; any other node, inside DALI."""
    pipeline = Pipeline.current()
    if pipeline is None or not (isinstance(encoded, DataNode) or hasattr(encoded, "get")):
        raise TypeError(
            "vision.decode is a graph operator: call it inside `graph` or a pipeline, on a field "
            f"that holds the bytes of an image file. It was given {encoded!r:.200}"
        )
    on_gpu = _uses_gpu(pipeline)
    tracer = current_tracer.get()
    column = tracer.column_of(encoded) if tracer else None
    # In a branch, only some of the rows need be images; in debug mode, each node needs a value.
    if (
        tracer
        and column is not None
        and not (internals.graphs.inside_branch() or tracer.is_debugging)
    ):
        if not on_gpu:
            return tracer.add_decoder(column, CpuDecoder(options, tracer.program))
        encoded = tracer.add_decoder(column, HeaderCheck())
    elif tracer and column is not None and tracer.holds_pil_images(column):
        encoded = tracer.add_decoder(column, HeaderCheck())
    else:
        encoded = fn.python_function(encoded, function=_admitted_writable)
    if on_gpu:
        return operators.on_gpu(encoded, options)
    return fn.python_function(
        operators.cropped(encoded, options, "cpu"),
        operators.mirrored(options),
        function=partial(_resampled, options),
        batch_processing=True,
        output_layouts=options.layout,
    )


def _uses_gpu(pipeline: Pipeline) -> bool:
    on_cpu = internals.interception.current_interception().on_cpu or pipeline.device_id is None
    return not on_cpu and gpu_count() > 0


def _admitted_writable(data: NDArray[np.uint8]) -> NDArray[np.uint8]:
    return admitted(data).copy()


def _resampled(
    options: Options, images: Sequence[NDArray[np.uint8]], mirrored: Sequence[Any]
) -> list[NDArray[Any]]:
    out = np.empty((len(images), *options.shape), options.dtype)
    resample(iter(images), mirrored, options, out)
    return list(out)
