"""Turn the label cells of a list into numbers and class names."""

import re
import unicodedata
from array import array
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..labelled import Runs
from ..names import canonical, some
from .errors import ListError
from .numbers import looks_numeric, parse_numbers
from .rows import FORMULA_ERROR

# What pandas, R, databases and spreadsheets write for a value that is not there.
_MISSING = re.compile(
    rf"|-+|\u2014|\?|NA|None|\\N|<NA>|(?i:n/a|-?nan|null)|{FORMULA_ERROR.pattern}"
)
_CONTROL = re.compile(r"[\x00-\x1f]")
_LIST_ITEM = re.compile(r"'([^']*)'|\"([^\"]*)\"|([^,\s]+)")


class Labels(NamedTuple):
    """A label for each row, or `None` if there are none, and the names of the labels."""

    values: NDArray[Any] | Runs | None
    classes: list[str]
    doubts: tuple[str, ...] = ()
    """Warnings: that their column was a guess, or that two classes may be one."""


class LabelCells:
    """Gathers label cells row by row. What they mean is decided once all have been seen."""

    def __init__(self, columns: int, label_separator: str | None) -> None:
        self._columns = columns
        self._label_separator = label_separator
        self._has_lists = label_separator is not None
        self._code_of: dict[str, int] = {}
        self._first_lines = array("q")
        self._codes = array("I")
        self._ends = array("I")
        self._first_single: int | None = None

    def add(self, cells: Sequence[str], line: int) -> None:
        """Take the label cells of the row on `line`."""
        for cell in cells:
            for item in self._items(cell, line):
                code = self._code_of.setdefault(item, len(self._code_of))
                if code == len(self._first_lines):
                    self._first_lines.append(line)
                self._codes.append(code)
        self._ends.append(len(self._codes))

    def read(
        self, classes: Sequence[str] | None, decimal: str | None, separator: str | None
    ) -> Labels:
        """The labels of all rows."""
        lines = dict(zip(self._code_of, self._first_lines, strict=True))
        if not any(lines):
            return Labels(None, list(classes or ()))
        if self._has_lists and self._first_single is not None:
            raise ListError(
                f"line {self._first_single} has one label, but other rows have a list in "
                "brackets; write all alike"
            )
        _refuse_broken(lines, classes or ())
        meanings: Sequence[float]
        doubts: tuple[str, ...] = ()
        if classes is not None:
            meanings = _positions(lines, classes, decimal, separator)
        elif all(map(looks_numeric, lines)):
            meanings = parse_numbers(lines, decimal, separator)
        else:
            classes, doubts = _classes_of(lines), tuple(islice(_near_twins(lines), 1))
            meanings = _positions(lines, classes, decimal, separator)
        values = np.array(meanings)[np.asarray(self._codes)]
        if self._has_lists:
            return Labels(Runs(values, np.array(self._ends)), list(classes or ()), doubts)
        rows = values.reshape(-1, self._columns) if self._columns > 1 else values
        return Labels(rows, list(classes or ()), doubts)

    def _items(self, cell: str, line: int) -> list[str]:
        if cell.startswith("[") and cell.endswith("]"):
            self._has_lists = True
            return ["".join(item) for item in _LIST_ITEM.findall(cell[1:-1])]
        if self._label_separator is not None:
            items = cell.split(self._label_separator.strip() or None)
            return [item.strip() for item in items if item.strip()]
        self._first_single = self._first_single or line
        return [cell]


def _refuse_broken(lines: Mapping[str, int], classes: Sequence[str]) -> None:
    for cell, line in lines.items():
        if _CONTROL.search(cell):
            raise ListError(
                f"line {line} has the label {some([cell])}, which holds a line break, a tab or "
                "another control character; check the row's quotes and separators"
            )
        if _MISSING.fullmatch(cell) and cell not in classes:
            found = f"has {cell!r} for its label" if cell else "has no label"
            remedy = ", or pass classes= if that is a class" if cell else ""
            raise ListError(f"line {line} {found}; fill it in or remove the row{remedy}")


def _classes_of(lines: Mapping[str, int]) -> list[str]:
    """The distinct words, sorted, unless one of them looks like a slip."""
    words = {canonical(cell): line for cell, line in reversed(list(lines.items()))}
    word = next(cell for cell in lines if not looks_numeric(cell))
    folded: dict[str, str] = {}
    for cell, line in sorted(words.items(), key=lambda item: item[1]):
        if looks_numeric(cell):
            raise ListError(
                f"line {line} has the number {some([cell])} for its label, but line {lines[word]} "
                f"has the word {some([word])}; correct one, or pass classes= if all are names"
            )
        twin = folded.setdefault(" ".join(cell.casefold().strip("\"'").split()), cell)
        if twin != cell:
            raise ListError(
                f"line {line} has the label {some([cell])}, but line {words[twin]} has "
                f"{some([twin])}; spell them alike, or pass classes= if they are two classes"
            )
        for mark, enough in ((";", any), ("|", any), (",", all), (" ", all)):
            if mark in cell and enough(part.strip() in words for part in cell.split(mark)):
                raise ListError(
                    f"line {line} has the label {some([cell])}, which is made of other labels; "
                    f"pass label_separator={mark!r} to split it, or classes= to keep it whole"
                )
    return sorted(words)


def _near_twins(lines: Mapping[str, int]) -> Iterator[str]:
    """A warning for each word that differs from another only in a last mark or in width."""
    plain: dict[str, str] = {}
    for cell, line in lines.items():
        twin = plain.setdefault(
            unicodedata.normalize("NFKC", cell).casefold().rstrip(".,;: "), cell
        )
        if canonical(twin) != canonical(cell):
            yield (
                f"line {line} has the label {some([cell])}, and line {lines[twin]} has "
                f"{some([twin])}, so they are two classes; spell them alike, or pass classes= to "
                "confirm that"
            )


def _positions(
    lines: Mapping[str, int], classes: Sequence[str], decimal: str | None, separator: str | None
) -> list[int]:
    """Where each cell stands in `classes`. Numbers are positions, unless they name classes."""
    position_of: dict[Any, int]
    keys: Sequence[Any]
    if all(map(looks_numeric, lines)) and not any(map(looks_numeric, classes)):
        position_of = {position: position for position in range(len(classes))}
        keys = parse_numbers(lines, decimal, separator)
    else:
        position_of = {name: position for position, name in enumerate(classes)}
        keys = [canonical(cell) for cell in lines]
    for key, (cell, line) in zip(keys, lines.items(), strict=True):
        if key not in position_of:
            raise ListError(
                f"line {line} has the label {some([cell])}, which is not among the "
                f"{len(classes):,} classes ({some(classes)}); correct it, or add it to classes="
            )
    return [position_of[key] for key in keys]
