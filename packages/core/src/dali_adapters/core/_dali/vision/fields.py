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
from ..._images.geometry import Cuts, cuts_of, regions_of, within
from ..._images.options import Framing, Target
from ..._images.resample import resampled
from .. import internals
from ..graph.host import Result
from ..graph.placement import uses_gpu
from ..graph.trace import Tracer, current_tracer
from . import operators
from .host import FindRegions, Picture, Render
from .steps import Call, computed, host_tracer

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


class OnWorkers(Field):
    """A loader's field on the CPU: each worker takes a chunk from bytes to finished pixels."""

    def __init__(self, tracer: Tracer, encoded: DataNode, upright: bool) -> None:
        self._tracer = tracer
        step = Call(partial(admit, upright=upright), [tracer.number_of(encoded)])
        data = tracer.add_result(step, Result(is_private=True))
        self.sizes = tracer.add_result(step, Result())
        self._render = Render(tracer.number_of(data), tracer.number_of(self.sizes), upright)

    def image(self, crops: DataNode, framing: Framing, target: Target) -> DataNode:
        self._render.pictures.append(Picture(self._tracer.number_of(crops), framing, target))
        return self._tracer.add_result(self._render, _finished(target))


class OnGpu(Field):
    """A loader's field on a GPU: workers vet it and find the geometry, and DALI does the rest."""

    def __init__(self, tracer: Tracer, encoded: DataNode, upright: bool, gpu: GpuOptions) -> None:
        self._tracer = tracer
        data, self.sizes = _admitted_on_workers(tracer, encoded, upright)
        self._find = FindRegions(tracer.number_of(self.sizes))
        self._regions = tracer.add_result(self._find, Result())
        self._images = operators.decoded(data, self.sizes, self._regions, upright, gpu)

    def image(self, crops: DataNode, framing: Framing, target: Target) -> DataNode:
        self._find.pictures.append(Picture(self._tracer.number_of(crops), framing, target))
        return _on_gpu(self._images, [crops, self.sizes, self._regions], framing, target)


class InsideDali(Field):
    """Any other node. Operators cannot wait for later views, so what is shared is decoded whole."""

    def __init__(self, encoded: DataNode, upright: bool, gpu: GpuOptions, alone: bool) -> None:
        tracer = current_tracer.get()
        if tracer and tracer.holds_image_objects(encoded):
            data, self.sizes = _admitted_on_workers(tracer, encoded, upright)
        else:
            data, self.sizes = computed(partial(_flat, upright), [encoded], [_FLAT, Result()])
        self._on_gpu = gpu is not None
        self._decode = partial(
            operators.decoded, data, self.sizes, upright=upright, gpu_options=gpu
        )
        self._whole = None if alone else self._decode(None)

    def image(self, crops: DataNode, framing: Framing, target: Target) -> DataNode:
        images, geometry = self._whole, [crops, self.sizes]
        if images is None:
            geometry += computed(partial(_own_regions, framing, target), geometry, [Result()])
            images = self._decode(geometry[-1])
        if self._on_gpu:
            return _on_gpu(images, geometry, framing, target)
        function = partial(_resampled, framing, target)
        return computed(function, [images, *geometry], [_finished(target)])[0]


def _finished(target: Target) -> Result:
    dtype, layout = target.encoding.dtype, target.encoding.layout
    description = {"dtype": operators.DALI_TYPES[dtype], "ndim": 3, "layout": layout}
    return Result(description, (target.shape, dtype))


def _admitted_on_workers(tracer: Tracer, encoded: DataNode, upright: bool) -> list[DataNode]:
    number = tracer.number_of(encoded)

    def is_slow(columns: Sequence[Column]) -> bool:
        return number < len(columns) and needs_decoding(columns[number])

    step = Call(partial(_flat, upright), [number], is_slow)
    return [tracer.add_result(step, result) for result in (_FLAT, Result())]


def _on_gpu(
    images: DataNode, geometry: list[DataNode], framing: Framing, target: Target
) -> DataNode:
    [arguments] = computed(partial(_resize_arguments, framing, target), geometry, [Result()])
    return operators.resampled(images, arguments, target, padded=framing.crop == "fit")


# These run on rows of data. Inside DALI, a table comes as a list of its rows.


def _flat(upright: bool, leaves: Column) -> Sequence[Column]:
    data, sizes = admit(leaves, upright)
    return [x if type(x) is bytes else np.ravel(x).data for x in data], sizes


def _cuts(
    framing: Framing, target: Target, crops: Column, sizes: Column, regions: Column = None
) -> Cuts:
    cuts = cuts_of(np.asarray(crops), np.asarray(sizes), framing, target.bicubic)
    return cuts if regions is None else within(cuts, np.asarray(regions))


def _own_regions(framing: Framing, target: Target, crops: Column, sizes: Column) -> list[Column]:
    return [regions_of(np.asarray(sizes), [_cuts(framing, target, crops, sizes)])]


def _resize_arguments(framing: Framing, target: Target, *geometry: Column) -> list[Column]:
    return [operators.resize_arguments(_cuts(framing, target, *geometry))]


def _resampled(framing: Framing, target: Target, images: Column, *geometry: Column) -> list[Column]:
    return [resampled(images, _cuts(framing, target, *geometry), target)]
