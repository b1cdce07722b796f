"""Split what an external source yields into one batch for each field."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._arrays.buffers import Buffers
from ..._arrays.classify import array_info
from ..._arrays.leaves import as_array
from ..._arrays.structure import Structure, StructureError, describe, is_container_type
from ..._collate.batch import Ragged
from ..._collate.field import Field
from .feeding import are_plain, host_array
from .objects import pack


class Fields:
    """The fields of a source's outputs, of which there is one unless `num_outputs` is given.

    Each output's batch is a list of samples, one array, or a structure of such batches.
    Until `learn` is called, every output is taken to be a single field of arrays.
    """

    def __init__(self, num_outputs: int | None) -> None:
        self._num_outputs = num_outputs
        self.names = [[""] for _ in range(num_outputs or 1)]
        self.holds_objects = [[False] for _ in self.names]
        self._learned = False
        self._structures: list[Structure] | None = None
        self._numbers: dict[tuple[int, str], Field] = {}

    def __getstate__(self) -> dict[str, Any]:
        # A spawned worker has not seen the containers' types, so it surveys them itself.
        return {**self.__dict__, "_structures": None, "_numbers": {}}

    def learn(self, item: Any, *, is_sample: bool) -> list[Structure]:
        """Take the fields from the first item of the source, and give each output's structure."""
        batches = self.gather([item]) if is_sample else self._outputs(item)
        self._structures = [_structure(batch) for batch in batches]
        self.names = [structure.names for structure in self._structures]
        self.holds_objects = [
            [_holds_objects(column) for column in _columns(structure, batch)]
            for structure, batch in zip(self._structures, batches, strict=True)
        ]
        self._learned = True
        return self._structures

    def gather(self, samples: list[Any]) -> Sequence[Any]:
        """The batch of each output, given the items of a per-sample source."""
        return [list(rows) for rows in zip(*map(self._outputs, samples), strict=True)]

    def split(self, item: Any, *, by_sample: bool) -> tuple[Any, ...]:
        """A batch for each field, given a list of per-sample items or one per-batch item."""
        batches = self.gather(item) if by_sample else self._outputs(item)
        structures = self._structures or [_structure(batch) for batch in batches]
        if (names := [structure.names for structure in structures]) != self.names:
            fix = "give every sample the same fields" if self._learned else _NOT_LEARNED
            raise StructureError(f"the source gave the fields {names}, not {self.names}; {fix}")
        self._structures = structures
        return tuple(
            self._feedable(output, name, column, objects)
            for output, (structure, batch) in enumerate(zip(structures, batches, strict=True))
            for name, column, objects in zip(
                structure.names, _columns(structure, batch), self.holds_objects[output], strict=True
            )
        )

    def _outputs(self, item: Any) -> Sequence[Any]:
        if self._num_outputs is None:
            return [item]
        if not hasattr(item, "__len__") or len(item) != self._num_outputs:
            found = f"{len(item)} values" if hasattr(item, "__len__") else type(item).__name__
            raise StructureError(
                f"num_outputs is {self._num_outputs}, but the source gave {found}; "
                "return a tuple with a value for each output"
            )
        return [item[index] for index in range(self._num_outputs)]

    def _feedable(self, output: int, name: str, column: Any, holds_objects: bool) -> Any:
        if holds_objects:
            return [pack(row) for row in _rows(name, column)]
        try:
            if not isinstance(column, (list, tuple)):
                return _on_host_or_as_is(column)
            if are_plain(column):
                return list(column)
            if all(isinstance(row, (bytes, bytearray)) or _is_array(row) for row in column):
                return [_on_host_or_as_is(row) for row in column]
        except (TypeError, ValueError) as error:
            raise StructureError(f"{describe(name)} of the source: {error}") from error
        if (output, name) not in self._numbers:
            self._numbers[output, name] = Field(name, Buffers())
        numbers = self._numbers[output, name].column(column, range(len(column)))
        if not isinstance(numbers, (np.ndarray, Ragged)):
            fix = "give it numbers in every sample, or in none" if self._learned else _NOT_LEARNED
            raise StructureError(f"{describe(name)} holds a {type(column[0]).__name__}; {fix}")
        return list(numbers) if isinstance(numbers, Ragged) else numbers


_NOT_LEARNED = (
    "with a single `dtype`, or with both `parallel` and `num_outputs`, each output must be an array"
)


def _is_samples(batch: Any) -> bool:
    return type(batch) is tuple or isinstance(batch, list)


def _structure(batch: Any) -> Structure:
    return Structure(batch[0] if _is_samples(batch) and batch else batch)


def _columns(structure: Structure, batch: Any) -> Sequence[Any]:
    if not _is_samples(batch):
        return structure.leaves(batch, "a batch")
    if not batch:
        raise ValueError("the source gave an empty batch; raise StopIteration to end an epoch")
    if structure.names == [""] and not is_container_type(type(batch[0])):
        return [batch]
    rows = [
        structure.leaves(sample, f"sample {row} of a batch") for row, sample in enumerate(batch)
    ]
    return list(zip(*rows, strict=True))


def _is_array(value: Any) -> bool:
    return array_info(value) is not None or hasattr(value, "__array_interface__")


def _holds_objects(column: Any) -> bool:
    first = column[0] if isinstance(column, (list, tuple)) and column else column
    if isinstance(first, (np.ndarray, np.generic)):
        return as_array(first) is None
    return (
        not (isinstance(first, (bytes, bytearray)) or _is_array(first)) and as_array(first) is None
    )


def _rows(name: str, column: Any) -> Sequence[Any]:
    if isinstance(column, np.ndarray):
        column = column.tolist()
    if not isinstance(column, (list, tuple)):
        raise StructureError(
            f"{describe(name)} of a batch is one {type(column).__name__}; give a list with a value "
            "for each sample, or pass batch=False if the source gives single samples"
        )
    return column


def _on_host_or_as_is(value: Any) -> Any:
    """NumPy for CPU data, which any pipeline and DALI's worker processes take."""
    info = array_info(value)
    if info and (info.device == "gpu" or info.framework == "dali"):
        return value
    return host_array(value)
