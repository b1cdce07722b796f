"""Turn the bytes of a list into text."""

import codecs
import re
from typing import NamedTuple

from .errors import ListError

# UTF-32 comes first: its little-endian mark starts with that of UTF-16.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}
_NOT_TEXT = {
    b"PK\x03\x04": "a workbook or a zip archive",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"PAR1": "a Parquet file",
    b"\x1f\x8b": "compressed with gzip",
    b"\xff\xd8\xff": "an image",
    b"\x89PNG": "an image",
}
_LINE_END = re.compile(r"\r\n?")


class Text(NamedTuple):
    """Text whose lines end in a line feed, and a warning if its encoding was a guess."""

    content: str
    doubt: str | None


def decode(data: bytes, encoding: str | None = None) -> Text:
    """The text in `data`."""
    for start, kind in _NOT_TEXT.items():
        if data.startswith(start):
            raise ListError(f"the file is {kind}, not a text table; save the list as CSV")
    doubt = None
    chosen = encoding or _evident_encoding(data)
    try:
        content = data.decode(chosen or "utf-8")
    except UnicodeDecodeError as error:
        if chosen or not data.decode("utf-8", "ignore").isascii():
            raise _undecodable(error, chosen or "utf-8") from None
        try:
            content = data.decode("cp1252")
        except UnicodeDecodeError:
            raise _undecodable(error, "utf-8") from None
        line = _line_of(content[: error.start])
        doubt = (
            f"line {line} is not UTF-8, so the list was read as Windows-1252; "
            'pass encoding="cp1252" to confirm that, or the encoding that it really has'
        )
    # Joining files leaves marks in the middle, and DOS tools pad the end.
    content = _LINE_END.sub("\n", content).replace("\ufeff", "").rstrip("\x1a\0")
    if "\0" in content:
        line = _line_of(content.partition("\0")[0])
        raise ListError(f"line {line} holds a zero byte; if the file is text, pass encoding=")
    return Text(content, doubt)


def _evident_encoding(data: bytes) -> str | None:
    for mark, encoding in _MARKS.items():
        if data.startswith(mark):
            return encoding
    head = data[:4096].rstrip(b"\0")
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if even + odd > len(head) // 16:
        return "utf-16-be" if even > odd else "utf-16-le"
    return None


def _undecodable(error: UnicodeDecodeError, encoding: str) -> ListError:
    line = _line_of(error.object[: error.start].decode(encoding, "replace"))
    found = error.object[error.start : error.end]
    return ListError(
        f"line {line} holds the bytes {found!r}, which are not {encoding}; "
        "pass encoding=, or save the list as UTF-8"
    )


def _line_of(text_before: str) -> int:
    return _LINE_END.sub("\n", text_before).count("\n") + 1
