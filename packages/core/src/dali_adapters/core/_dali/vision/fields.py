"""The images of one node, which all of its views share, on each of the ways to their pixels."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from nvidia.dali import Pipeline, types
from nvidia.dali.data_node import DataNode

from ..._collate.batch import Column
from ..._images.admission import admit, needs_decoding
from ..._images.geometry import cuts_of, regions_of, within
from ..._images.options import Framing, Target
from ..._images.resample import resampled
from .. import internals
from ..graph.host import Result
from ..graph.placement import uses_gpu
from ..graph.trace import Tracer, current_tracer
from . import operators
from .host import Render
from .steps import Call, computed, host_tracer, on_host

_FLAT = Result({"dtype": types.UINT8, "ndim": 1})

GpuOptions = Mapping[str, Any] | None
"""Further arguments for nvJPEG; None on the CPU."""


class Field(ABC):
    """Admitted images."""

    sizes: DataNode

    @abstractmethod
    def image(self, crops: DataNode, framing: Framing, target: Target) -> DataNode:
        """The node for the pixels of one view."""


def field_of(
    encoded: DataNode, upright: bool, decoder_options: Mapping[str, Any], *, alone: bool
) -> Field:
    """The field for a view. With `alone`, one image is all that will be taken from that view."""
    gpu = decoder_options if uses_gpu(Pipeline.current()) else None
    tracer = host_tracer(encoded)
    if not tracer and (alone or internals.graphs.inside_branch()):
        return InsideDali(encoded, upright, gpu, alone)
    # Kept on the node, which lives exactly as long as its graph.
    fields: dict[str, Field] = vars(encoded).setdefault("_vision_fields", {})
    if (key := repr((upright, gpu))) not in fields:
        if not tracer:
            fields[key] = InsideDali(encoded, upright, gpu, alone)
        elif gpu is None:
            fields[key] = OnWorkers(tracer, encoded, upright)
        else:
            fields[key] = OnGpu(tracer, encoded, upright, gpu)
    return fields[key]


class OnHost(Field):
    """A loader's own field. Its regions are found at run time, and so cover all of its views."""

    def __init__(self, tracer: Tracer, sizes: DataNode) -> None:
        self.sizes = sizes
        self._tracer = tracer
        self._find = Call(_regions, [tracer.number_of(sizes)])
        self._regions = tracer.add_result(self._find, Result())

    def _add_cuts(self, crops: DataNode, framing: Framing, target: Target) -> DataNode:
        """The node for the cuts within the regions. Even a branch gets them for all rows."""
        cuts = on_host(self._tracer, partial(_cuts, framing, target), crops, self.sizes)
        self._find.inputs.append(self._tracer.number_of(cuts))
        return on_host(self._tracer, _within, cuts, self._regions)


class OnWorkers(OnHost):
    """On the CPU, each worker takes a chunk from bytes to finished pixels."""

    def __init__(self, tracer: Tracer, encoded: DataNode, upright: bool) -> None:
        step = Call(partial(admit, upright=upright), [tracer.number_of(encoded)], needs_decoding)
        data = tracer.add_result(step, Result(is_private=True))
        super().__init__(tracer, tracer.add_result(step, Result()))
        number = tracer.number_of
        self._render = Render(number(data), number(self.sizes), number(self._regions), upright)

    def image(self, crops: DataNode, framing: Framing, target: Target) -> DataNode:
        self._render.add(self._tracer.number_of(self._add_cuts(crops, framing, target)), target)
        return self._tracer.add_result(self._render, _finished(target))


class OnGpu(OnHost):
    """On a GPU, the host vets the images and finds the geometry, and DALI does the rest."""

    def __init__(self, tracer: Tracer, encoded: DataNode, upright: bool, gpu: GpuOptions) -> None:
        data, sizes = _admitted_on_host(tracer, encoded, upright)
        super().__init__(tracer, sizes)
        # Each input of DALI's costs Python time for every row, so the two enter as one.
        both = on_host(tracer, _side_by_side, self._regions, sizes)
        self._images = operators.decoded(data, both[4:], both[:4], upright, gpu)

    def image(self, crops: DataNode, framing: Framing, target: Target) -> DataNode:
        cuts = self._add_cuts(crops, framing, target)
        arguments = on_host(self._tracer, _resize_arguments, cuts)
        return operators.resampled(self._images, arguments, target, framing.crop == "fit")


class InsideDali(Field):
    """Any other node. Operators cannot wait for later views, so what is shared is decoded whole."""

    def __init__(self, encoded: DataNode, upright: bool, gpu: GpuOptions, alone: bool) -> None:
        tracer = current_tracer.get()
        if tracer and tracer.holds_image_objects(encoded):
            data, self.sizes = _admitted_on_host(tracer, encoded, upright)
        else:
            data, self.sizes = computed(partial(_flat, upright), [encoded], [_FLAT, Result()])
        self._on_gpu = gpu is not None
        self._decode = partial(
            operators.decoded, data, self.sizes, upright=upright, gpu_options=gpu
        )
        self._whole = None if alone else self._decode(None)

    def image(self, crops: DataNode, framing: Framing, target: Target) -> DataNode:
        images = self._whole
        [cuts] = computed(partial(_cuts, framing, target), [crops, self.sizes], [Result()])
        if images is None:
            [regions] = computed(_regions, [self.sizes, cuts], [Result()])
            [cuts] = computed(_within, [cuts, regions], [Result()])
            images = self._decode(regions)
        if not self._on_gpu:
            return computed(partial(_resampled, target), [images, cuts], [_finished(target)])[0]
        [arguments] = computed(_resize_arguments, [cuts], [Result()])
        return operators.resampled(images, arguments, target, framing.crop == "fit")


def _finished(target: Target) -> Result:
    dtype, layout = target.encoding.dtype, target.encoding.layout
    description = {"dtype": operators.DALI_TYPES[dtype], "ndim": 3, "layout": layout}
    return Result(description, (target.shape, dtype))


def _admitted_on_host(tracer: Tracer, encoded: DataNode, upright: bool) -> list[DataNode]:
    step = Call(partial(_flat, upright), [tracer.number_of(encoded)], needs_decoding)
    return [tracer.add_result(step, result) for result in (_FLAT, Result())]


# These run on rows of data. Inside DALI, a table comes as a list of its rows.


def _flat(upright: bool, leaves: Column) -> Sequence[Column]:
    data, sizes = admit(leaves, upright)
    return [x if type(x) is bytes else np.ravel(x).data for x in data], sizes


def _cuts(framing: Framing, target: Target, crops: Column, sizes: Column) -> list[Column]:
    return [cuts_of(np.asarray(crops), np.asarray(sizes), framing, target.bicubic)]


def _regions(sizes: Column, *cuts: Column) -> list[Column]:
    return [regions_of(np.asarray(sizes), list(map(np.asarray, cuts)))]


def _within(cuts: Column, regions: Column) -> list[Column]:
    return [within(np.asarray(cuts), np.asarray(regions))]


def _side_by_side(*tables: Column) -> list[Column]:
    return [np.concatenate(tables, axis=1)]


def _resize_arguments(cuts: Column) -> list[Column]:
    return [operators.resize_arguments(np.asarray(cuts))]


def _resampled(target: Target, images: Column, cuts: Column) -> list[Column]:
    return [resampled(images, np.asarray(cuts), target)]
