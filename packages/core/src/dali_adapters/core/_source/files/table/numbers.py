"""Read numbers as people and spreadsheets write them."""

import math
import re
from collections.abc import Mapping

from ..names import some
from .errors import ListError

_PLAIN = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_INTEGER = re.compile(r"[-+]?\d+", re.ASCII)
_NUMERIC = re.compile(r"[-+\u2212(]?[$€£¥]? ?[.,]?\d[\d.,;|'\u2019_\s]*([eE][-+]?\d+)?[%$€£¥)]?")
_THOUSANDS_OR_DECIMAL = re.compile(r"[-+\u2212]?[1-9]\d{0,2}[.,]\d{3}")
_GROUPED = {
    mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}([{other}'\u2019\s]\d{{3}})+(?=[{mark}]|$)")
    for mark, other in (".,", ",.")
}


def looks_numeric(cell: str) -> bool:
    """Whether `cell` is a number in some notation, and so cannot be taken for a word."""
    return _NUMERIC.fullmatch(cell) is not None


def parse_numbers(
    lines: Mapping[str, int], decimal: str | None, separator: str | None
) -> list[int] | list[float]:
    """The values of the cells in `lines`, which maps each to its line: all ints, or all floats."""
    mark = decimal or _evident_mark(lines, separator)
    plain = [_plain(cell, line, mark, grouping=bool(decimal)) for cell, line in lines.items()]
    whole = all(map(_INTEGER.fullmatch, plain))
    for text, (cell, line) in zip(plain, lines.items(), strict=True):
        if _INTEGER.fullmatch(text):
            limit = 2**63 if whole else 2**53
            fits = len(text) < 100 and -limit <= int(text) < limit
        else:
            fits = math.isfinite(float(text))
        if not fits:
            raise ListError(
                f"line {line} has the label {some([cell])}, which does not fit in "
                f"{'int64' if whole else 'float64'}; pass classes= if the labels are names"
            )
    return [int(text) for text in plain] if whole else [float(text) for text in plain]


def _evident_mark(lines: Mapping[str, int], separator: str | None) -> str:
    """Spreadsheets separate cells with semicolons where the comma is the decimal mark."""
    if separator != ";":
        return "."
    marked = [cell for cell in lines if "," in cell or "." in cell]
    telling = [cell for cell in marked if not _THOUSANDS_OR_DECIMAL.fullmatch(cell)]
    if marked and not telling:
        raise ListError(
            f"line {lines[marked[0]]} has the label {marked[0]!r}, whose mark may set off "
            'decimals or thousands; pass decimal="." or decimal=","'
        )
    return "," if telling and "," in telling[0] else "."


def _plain(cell: str, line: int, mark: str, *, grouping: bool) -> str:
    """`cell` as Python would write it."""
    text = cell.replace("\u2212", "-")
    if grouping and (grouped := _GROUPED[mark].match(text)):
        text = re.sub(r"[^-+\d]", "", grouped.group()) + text[grouped.end() :]
    if mark == ",":
        text = text.translate({ord(","): ".", ord("."): ","})
    if not _PLAIN.fullmatch(text):
        raise ListError(
            f"line {line} has the label {some([cell])}, which is not a plain number; "
            'pass decimal="," or decimal="." if it is one, label_separator= if it is several, '
            "or classes= if it is a name"
        )
    return text
