"""Split text into rows of cells, and work out how it is meant to be split."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import islice
from typing import NamedTuple

from ...store.urls import is_url, shown
from ..names import IMAGE_EXTENSIONS
from .errors import ListError
from .text import Text

Exists = Callable[[str], bool]

SAMPLE_ROWS = 200
"""How many rows at the top decide the form of a list. The rest must keep to it."""

FORMULA_ERROR = re.compile(r"#N/A|#[A-Z/0]+[!?]")
"""What a spreadsheet leaves in a cell whose formula failed."""

_IMAGE_ENDING = "|".join(map(re.escape, IMAGE_EXTENSIONS))
# A path, or a heading of two words above one, and the rest of the line.
_LEADING_PATH = re.compile(
    rf"(.*(?:{_IMAGE_ENDING})|(?:file|image) (?:name|path))(?:\s+(.*))?", re.IGNORECASE
)
_IMAGE_NAME = re.compile(rf"\w(?:{_IMAGE_ENDING})\b", re.IGNORECASE)
_SINGLE_QUOTED_PATH = re.compile(rf"(?:{_IMAGE_ENDING})'", re.IGNORECASE)
_WORDS = {q: re.compile(rf"{q}((?:[^{q}]|{q}{q})*){q}(?!\S)|(\S+)") for q in "\"'"}
_BLANK = " \t\n\r\f\v\xa0\u200b\u3000"


class Row(NamedTuple):
    """The cells of a row, without the blanks around them, and the line that it starts on."""

    line: int
    cells: list[str]

    @property
    def width(self) -> int:
        """The number of cells up to the last one that is filled."""
        return max(column for column, cell in enumerate(self.cells, 1) if cell)

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


@dataclass(frozen=True)
class Dialect:
    """A way to split lines into cells."""

    separator: str | None
    """One character; a space stands for any run of blanks. With `None`, a line is one cell."""

    quote: str = '"'

    path_first: bool = False
    """DALI's form: a line starts with a path, in which spaces need no quotes."""

    split_rest: bool = True
    """Whether what follows such a path is several cells or one."""

    def rows(self, text: Text) -> Iterator[Row]:
        """The rows of `text` that are not empty."""
        lines = text.lines()
        if self.separator in (None, " "):
            split = enumerate(map(self._split, lines), 1)
            return (Row(line, cells) for line, cells in split if any(cells))
        return self._delimited(lines, self.separator)

    def _split(self, line: str) -> list[str]:
        line = line.strip(_BLANK)
        if self.separator is None:
            words = self._words(line) if line.startswith(self.quote) else []
            return words if len(words) == 1 else [line]
        if (
            self.path_first
            and not line.startswith(self.quote)
            and (match := _LEADING_PATH.fullmatch(line))
        ):
            path, rest = match.groups("")
            return [path, *(self._words(rest) if self.split_rest else [rest])]
        return self._words(line)

    def _words(self, text: str) -> list[str]:
        quote = self.quote
        if quote not in text:
            return text.split()
        found = _WORDS[quote].findall(text)
        return [bare or quoted.replace(quote * 2, quote).strip(_BLANK) for quoted, bare in found]

    def _delimited(self, lines: Iterator[str], separator: str) -> Iterator[Row]:
        reader = csv.reader(lines, delimiter=separator, quotechar=self.quote, skipinitialspace=True)
        line = 1
        try:
            for raw in reader:
                if reader.line_num > line and any(_holds_a_row(c, separator) for c in raw):
                    raise csv.Error
                cells = [cell.strip(_BLANK) for cell in raw]
                if any(cells):
                    yield Row(line, cells)
                line = reader.line_num + 1
        except csv.Error:
            raise ListError(
                f"line {line} opens a quote that takes in the rows after it, or has an "
                "enormous cell; close the quote, and double any quote inside a cell"
            ) from None


def named_like_image(cell: str) -> bool:
    return (shown(cell) if "?" in cell else cell).lower().endswith(IMAGE_EXTENSIONS)


def mentions_image(cell: str) -> bool:
    return _IMAGE_NAME.search(cell) is not None


def _holds_a_row(cell: str, separator: str) -> bool:
    pieces = cell.replace("\n", separator).split(separator)
    return "\n" in cell and any(named_like_image(piece.strip(" \"'")) for piece in pieces)


def is_comment(row: Row, exists: Exists) -> bool:
    """Whether `row` starts with a ``#`` that is no part of a file's name or of a label."""
    first = row.cells[0]
    if not first.startswith("#") or FORMULA_ERROR.fullmatch(first) or exists(first):
        return False
    return (
        first[1:2] in ("", " ", "#")
        or exists(first[1:])
        or not any(map(named_like_image, row.cells))
    )


def sniff(text: Text, exists: Exists, separator: str | None, *, split_rest: bool = True) -> Dialect:
    """The dialect under which the most rows at the top of `text` name a file."""
    exists = cache(exists)

    def merit(dialect: Dialect) -> tuple[int, ...]:
        rows: list[Row] = []
        # A dialect that breaks down is judged by the rows before; if it wins, it fails again.
        with suppress(ListError):
            rows.extend(islice(dialect.rows(text), SAMPLE_ROWS))
        rows = [row for row in rows if not is_comment(row, exists)]
        found = [row for row in rows if any(map(exists, row.cells))]
        named = [row for row in rows if any(map(named_like_image, row.cells))]
        widths = Counter(len(row.cells) for row in found or named)
        # Any part of a URL passes for one, with or without the cells that follow it.
        urls = [(c, row) for row in found for c in row.cells if is_url(c) and exists(c)]
        uncut = sum(named_like_image(url) for url, _ in urls)
        with_more = sum(row.width > 1 for _, row in urls)
        return len(found), len(named), uncut, max(widths.values(), default=0), with_more

    # Of equals the first wins: the plainest reading, and a real separator before blanks.
    candidates = [Dialect(None)] if separator is None else []
    top = islice(filter(str.strip, text.lines()), 10 * SAMPLE_ROWS)  # A row may span lines.
    for quote in "\"'" if any(map(_SINGLE_QUOTED_PATH.search, top)) else '"':
        for mark in separator or "\t,;| ":
            if mark == " ":
                candidates.append(Dialect(mark, quote, path_first=True, split_rest=split_rest))
            candidates.append(Dialect(mark, quote))
    return max(candidates, key=merit)
