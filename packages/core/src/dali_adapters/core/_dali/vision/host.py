"""Decode a field of the sample on the loader's workers, before the rest of the graph runs."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from nvidia.dali import fn, types
from nvidia.dali.data_node import DataNode

from ..._arrays.buffers import Buffers
from ..._collate.batch import Column, Ragged
from ..._errors import GraphFailure
from ..._images.formats import Encoded, admitted, through_pillow
from ..._images.options import Options
from ..._images.resample import resample
from ..graph.decoder import CHUNK_ROWS, HostDecoder, Resources
from ..graph.inline import Inline
from ..graph.pipelines import Pipelines
from ..graph.program import Program, Span, Task
from . import operators

# A call of the decoder has a fixed cost, but all of its crops are in memory at once.
_MOST_BYTES = 5 << 20
_ENCODED = "encoded"


class HeaderCheck(HostDecoder):
    """Only makes sure that each image is fit for a decoder inside the graph."""

    def __init__(self) -> None:
        self.description = {"dtype": types.UINT8, "ndim": 1}

    def _allocate(self, rows: int, buffers: Buffers) -> Column:
        return Ragged([None] * rows)

    def _fill(
        self, column: Column, rows: range, leaves: list[Any], span: Span, resources: Resources
    ) -> None:
        column[rows.start : rows.stop] = map(admitted, leaves)


class CpuDecoder(HostDecoder):
    """Each worker takes a chunk from bytes to finished pixels, calling DALI's operators itself.

    No core waits for another, and none is used twice over.
    """

    _at_once = 1
    """How many crops to decode in one call. It decides speed and memory, and never a pixel."""

    def __init__(self, options: Options, parent: Program) -> None:
        self._options = options
        dtype = operators.DALI_TYPES[options.dtype]
        self.description = {"dtype": dtype, "ndim": 3, "layout": options.layout}
        self._numbers = parent.reserve((options.crop == "random") + options.flip)
        # Once it has freed a block, glibc recycles smaller ones. Until then it would give the
        # memory of each call's crops back to the system, and the next call would fault it in.
        np.empty(4 * _MOST_BYTES, np.uint8)

    @cached_property
    def _task(self) -> Task:
        # Defined on first use: DALI cannot define a pipeline inside a graph with conditionals.
        options, program = self._options, Program(CHUNK_ROWS, None, self._numbers)
        with program.defining():
            encoded = fn.external_source(name=_ENCODED)
            outputs = [operators.cropped(encoded, options, "cpu"), operators.mirrored(options)]
        return program.computing(outputs)

    def _allocate(self, rows: int, buffers: Buffers) -> Column:
        return buffers.empty((rows, *self._options.shape), self._options.dtype)

    def _fill(
        self, column: Column, rows: range, leaves: list[Any], span: Span, resources: Resources
    ) -> None:
        out = column[rows.start : rows.stop]
        encoded = list(map(admitted, leaves))
        try:
            self._decode(encoded, out, span, resources.pipelines)
        except GraphFailure:
            # Pillow reads some damaged JPEGs that DALI refuses, and explains the others better.
            for row, leaf in enumerate(leaves):
                rest = out[row : row + 1], span.part(range(row, row + 1)), resources.pipelines
                try:
                    self._decode([encoded[row]], *rest)
                except GraphFailure:
                    self._decode([through_pillow(leaf)], *rest)

    def _decode(
        self, encoded: Sequence[Encoded], out: NDArray[Any], span: Span, pipelines: Pipelines
    ) -> None:
        crops, mirrored = self._task.nodes[:2]

        def fill(inline: Inline) -> None:
            coins = map(np.asarray, inline.batch(mirrored))
            resample(self._crops(inline, crops), coins, self._options, out)

        pipelines.run_inline(self._task, {_ENCODED: encoded}, span, fill)

    def _crops(self, inline: Inline, node: DataNode) -> Iterator[NDArray[np.uint8]]:
        for part in inline.parts(node, lambda: self._at_once):
            crops = list(map(np.asarray, part))
            fitting = _MOST_BYTES * len(crops) // sum(crop.nbytes for crop in crops)
            self._at_once = min((self._at_once + fitting + 1) // 2, CHUNK_ROWS)
            yield from crops
            del part, crops  # So that the next call finds their memory free.
