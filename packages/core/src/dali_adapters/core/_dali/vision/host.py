"""The steps of a view that call DALI's operators on a loader's own threads, with no pipeline."""

import itertools
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from nvidia.dali import fn

from ..._collate.batch import Column
from ..._errors import GraphFailure
from ..._images.admission import IS_JPEG, ORIGINAL, Sizes
from ..._images.formats import pixels_of
from ..._images.geometry import Crops, Cuts, Regions, crops_of, regions_of, within
from ..._images.options import Framing, Target
from ..._images.resample import resample, resized
from ..._images.shrinking import Scale, Unmade
from ..._images.shrunk import Pixels
from ..._threads import chunks
from ..graph.host import CHUNK_ROWS, Chunk, HostStep
from ..graph.inline import Inline
from ..graph.pipelines import Pipelines
from ..graph.program import Program, Span, Task
from . import operators

# A call of the decoder has a fixed cost, but all of its crops are in memory at once.
_MOST_BYTES = 5 << 20
_MOST_DRAWS = 256
_SHAPES, _ENCODED, _START, _END = "shapes", "encoded", "start", "end"


class Draw(HostStep):
    """Gives a view's crops. They are what the same operators would draw inside the graph."""

    def __init__(self, framing: Framing, sizes: int, parent: Program) -> None:
        self._framing = framing
        self.inputs = [sizes]
        self._numbers = parent.reserve(framing.draws)

    @cached_property
    def _task(self) -> tuple[list[str], Task]:
        # Defined on first use: DALI cannot define a pipeline inside a graph with conditionals.
        program = Program(_MOST_DRAWS, None, self._numbers)
        with program.defining():
            drawn = operators.draws(fn.external_source(name=_SHAPES), self._framing)
        return list(drawn), program.computing(list(drawn.values()))

    def run(self, chunk: Chunk, *inputs: Column) -> Sequence[Column]:
        [sizes] = inputs
        if not self._framing.draws:
            return [crops_of(self._framing, sizes)]
        parts = [
            self._drawn(sizes[rows.start : rows.stop], chunk.span.part(rows), chunk.pipelines)
            for rows in chunks(len(sizes), 1, _MOST_DRAWS)
        ]
        return [np.concatenate(parts)]

    def _drawn(self, sizes: Sizes, span: Span, pipelines: Pipelines) -> Crops:
        (names, task), drawn = self._task, {}

        def draw(inline: Inline) -> None:
            for name, node in zip(names, task.nodes, strict=False):
                drawn[name] = inline.batch(node).as_array()

        shapes = np.array(sizes[:, ORIGINAL][:, ::-1], np.int64)
        pipelines.run_inline(task, {_SHAPES: shapes}, span, draw)
        return crops_of(self._framing, sizes, **drawn)


class Render(HostStep):
    """Decodes each image once, and resizes it into the batch for each of its targets."""

    def __init__(self, data: int, sizes: int, regions: int, upright: bool) -> None:
        self.inputs = [data, sizes, regions]
        self._targets: list[Target] = []
        self._upright = upright
        # Once it has freed a block, glibc recycles smaller ones. Until then it would give the
        # memory of each call's crops back to the system, and the next call would fault it in.
        np.empty(4 * _MOST_BYTES, np.uint8)

    @cached_property
    def _task(self) -> Task:
        program = Program(CHUNK_ROWS, None)
        with program.defining():
            encoded, start, end = (fn.external_source(name=n) for n in (_ENCODED, _START, _END))
            images = operators.decoded_jpegs(encoded, (start, end), self._upright)
        return program.computing([images])

    def add(self, cuts: int, target: Target) -> None:
        """Give one more result, from cuts within the regions."""
        self.inputs.append(cuts)
        self._targets.append(target)

    def is_slow(self, *inputs: Column) -> bool:
        return True

    def run(self, chunk: Chunk, *inputs: Column) -> Sequence[Column]:
        data, sizes, regions, *cuts = inputs
        if Unmade in map(type, data):
            data, cuts = self._made(chunk, list(data), sizes.copy(), cuts)
        for rows in _runs(sizes[:, IS_JPEG], regions):
            images = data[rows]  # First, so that the decoder finds the last crops' memory free.
            if sizes[rows.start, IS_JPEG]:
                images = self._decoded(chunk, images, regions[rows])
            for target, table, space in zip(self._targets, cuts, chunk.spaces, strict=True):
                resample(images, table[rows], target, space[rows])
        return chunk.spaces

    def _made(
        self, chunk: Chunk, data: list[Any], sizes: Sizes, cuts: list[Cuts]
    ) -> tuple[list[Any], list[Cuts]]:
        """The data with only the needed part of each `Unmade` image, and the cuts within those."""
        sizes[:, IS_JPEG] = [type(each) is Unmade for each in data]
        boxes, rows = regions_of(sizes, cuts), np.flatnonzero(sizes[:, IS_JPEG]).tolist()
        scales, needed = [data[row].scale for row in rows], boxes[rows].tolist()
        reaches = np.array(list(map(Scale.reach, scales, needed)), np.int32)
        parts = np.array(list(map(Scale.cut, scales, needed, reaches.tolist())))
        for run in _runs(sizes[rows, IS_JPEG], reaches):
            images = self._decoded(chunk, [data[row].file for row in rows[run]], reaches[run])
            for row, part in zip(rows[run], resized(images, parts[run]), strict=True):
                data[row] = part
        return data, [within(table, boxes) for table in cuts]

    def _decoded(self, chunk: Chunk, files: list[bytes], regions: Regions) -> list[Pixels]:
        images: list[Pixels] = []
        inputs = {_ENCODED: files, _START: regions[:, :2].copy(), _END: regions[:, 2:].copy()}

        def decode(inline: Inline) -> None:
            images.extend(map(np.asarray, inline.batch(self._task.nodes[0])))

        try:
            chunk.pipelines.run_inline(self._task, inputs, chunk.span, decode)
        except GraphFailure:
            if len(files) > 1:
                alone = zip(files, regions, strict=True)
                return [self._decoded(chunk, [file], region[None])[0] for file, region in alone]
            # Pillow reads some damaged JPEGs that DALI refuses, and explains the others better.
            left, top, right, bottom = regions[0]
            return [pixels_of(files[0], self._upright)[top:bottom, left:right]]
        return images


def _runs(is_jpeg: NDArray[np.int32], regions: Regions) -> Iterator[slice]:
    """Neighbouring rows that are all pixels, or all JPEGs whose regions fit in memory together."""
    starts, held = [0], 0
    for row, (jpeg, box) in enumerate(zip(is_jpeg.tolist(), regions.tolist(), strict=True)):
        need = 3 * (box[2] - box[0]) * (box[3] - box[1]) if jpeg else 0
        if row and (held + need > _MOST_BYTES or bool(need) != bool(held)):
            starts.append(row)
            held = 0
        held += need
    return itertools.starmap(slice, itertools.pairwise([*starts, len(regions)]))
