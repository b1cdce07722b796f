"""A view of a node, in the graph that is being defined."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from nvidia.dali import Pipeline, fn
from nvidia.dali.data_node import DataNode

from ..._collate.batch import Column, Ragged
from ..._images.admission import ORIGINAL
from ..._images.annotations import mask_values, moved_mask
from ..._images.geometry import crops_of
from ..._images.options import Framing, Target
from ..graph.host import Result
from ..graph.trace import current_tracer
from . import operators
from .fields import field_of
from .host import Draw
from .steps import computed, host_tracer, on_host

Move = Callable[..., Sequence[NDArray[Any]]]


def is_node(value: object) -> bool:
    """Whether `value` belongs to a graph that is being defined, or to one in DALI's debug mode."""
    is_debugged = hasattr(value, "get") and not isinstance(value, Mapping)
    return Pipeline.current() is not None and (isinstance(value, DataNode) or is_debugged)


class GraphView:
    """Its crops are one node, which all that is taken from the view has as an input."""

    def __init__(
        self, encoded: DataNode, framing: Framing, decoder_options: Mapping[str, Any], alone: bool
    ) -> None:
        self._framing = framing
        self._field = field_of(encoded, framing.upright, decoder_options, alone=alone)
        sizes = self._field.sizes
        if tracer := host_tracer(sizes):
            step = Draw(framing, tracer.number_of(sizes), tracer.program)
            self._crops = tracer.add_result(step, Result())
        else:
            drawn = operators.draws(fn.stack(sizes[ORIGINAL][1], sizes[ORIGINAL][0]), framing)
            function = partial(_crops, framing, list(drawn))
            [self._crops] = computed(function, [sizes, *drawn.values()], [Result()])

    def image(self, target: Target) -> DataNode:
        """The pixels."""
        return self._field.image(self._crops, self._framing, target)

    def follow(self, move: Move, inputs: Sequence[object]) -> list[DataNode]:
        """What `move` makes of each sample's crop and inputs: one array for each of them."""
        return computed(partial(_each, move), [self._crops, *inputs], [Result()] * len(inputs))

    def mask(self, mask: DataNode, fill: float) -> DataNode:
        """The mask."""
        framing, tracer = self._framing, current_tracer.get()
        if tracer and tracer.holds_image_objects(mask) and not host_tracer(self._crops):
            read = partial(_each, lambda image: [mask_values(image, framing.upright)])
            mask = on_host(tracer, read, mask)
        move = partial(_each, partial(_moved_mask, framing, fill))
        return computed(move, [self._crops, mask], [Result()], slow=True)[0]


def _crops(framing: Framing, names: list[str], sizes: Column, *drawn: Column) -> list[Column]:
    return [crops_of(framing, np.asarray(sizes), **dict(zip(names, drawn, strict=True)))]


def _moved_mask(framing: Framing, fill: float, crop: Column, mask: object) -> list[NDArray[Any]]:
    return [moved_mask(framing, fill, crop, mask)]


def _each(move: Move, *columns: Column) -> list[Ragged]:
    return list(map(Ragged, zip(*map(move, *columns), strict=True)))
