"""Turn the bytes of a list into text."""

import codecs
import io
import re
from collections.abc import Iterator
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
_CHUNK = 1 << 16


class Text(NamedTuple):
    """A list that is decoded line by line, as one string would take up to four times its size."""

    data: bytes
    encoding: str
    doubt: str | None = None
    """A warning, if the encoding was a guess."""

    skipped: int = 0
    """How many lines at the top read as empty."""

    def lines(self) -> Iterator[str]:
        """Each ends in a line feed, but for the last."""
        for number, raw in enumerate(_opened(self.data, self.encoding), 1):
            # Joining files leaves marks in the middle, and DOS tools pad the end.
            line = raw.replace("\ufeff", "").rstrip("\x1a\0")
            if "\0" in line:
                raise ListError(
                    f"line {number} holds a zero byte; if the file is text, pass encoding="
                )
            yield line if number > self.skipped else "\n"


def decode(data: bytes, encoding: str | None = None) -> Text:
    """The text in `data`."""
    for start, kind in _NOT_TEXT.items():
        if data.startswith(start):
            raise ListError(f"the file is {kind}, not a text table; save the list as CSV")
    chosen = encoding or _evident_encoding(data)
    error = _error_in(data, chosen or "utf-8")
    if error is None:
        return Text(data, chosen or "utf-8")
    if chosen or not data.decode("utf-8", "ignore").isascii() or _error_in(data, "cp1252"):
        raise _undecodable(error, chosen or "utf-8")
    doubt = (
        f"line {_line_of(data[: error.start].decode())} is not UTF-8, so the list was read as "
        'Windows-1252; pass encoding="cp1252" to confirm that, or the encoding that it really has'
    )
    return Text(data, "cp1252", doubt)


def _opened(data: bytes, encoding: str) -> io.TextIOWrapper:
    name = codecs.lookup(encoding).name
    # Without a mark, `bytes.decode` reads these two, but a stream refuses to.
    is_unmarked = name in ("utf-16", "utf-32") and not data.startswith(tuple(_MARKS))
    return io.TextIOWrapper(io.BytesIO(data), f"{name}-le" if is_unmarked else name)


def _error_in(data: bytes, encoding: str) -> UnicodeDecodeError | None:
    try:
        with _opened(data, encoding) as stream:
            while stream.read(_CHUNK):
                pass
    except UnicodeDecodeError:
        try:
            data.decode(encoding)  # A stream counts bytes from its last chunk.
        except UnicodeDecodeError as error:
            return error
    return None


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
