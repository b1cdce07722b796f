"""Read a list of image files and their labels."""

import operator
import os
import unicodedata
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path

from ..._errors import escaped
from .labelled import Files
from .names import given_classes
from .table.errors import ListError
from .table.parse import Options, parse
from .table.text import decode

_PROBES = 100


def file_list(
    path: str | os.PathLike[str],
    root: str | os.PathLike[str] | None = None,
    *,
    classes: Iterable[str] | None = None,
    path_column: int | str | None = None,
    label_column: int | str | Sequence[int | str] | None = None,
    label_separator: str | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    skip_lines: int = 0,
) -> Files:
    """The images named in a text file: DALI's ``path label`` lines, or a table such as a CSV.

    Samples are ``{"image": bytes, "label": ..., "path": str}``, in the order of the list. A label
    is an int, a float, a list of them, or `None` if the list has no labels. Words become positions
    in the source's `classes`. The form of the list is worked out from its content; where it could
    be read in two ways, a `ValueError` names the line and the argument that settles it.

    Args:
        path: The list.
        root: The folder that relative paths start from; by default, the list's own.
        classes: The class names in label order; by default, the list's words, sorted.
        path_column: The column of the paths: a heading, or a number counting from 0.
        label_column: The column of the label; a list for several labels, or ``[]`` for none.
        label_separator: What stands between several labels in one cell.
        separator: The character between cells. A space stands for any run of blanks.
        decimal: The decimal mark, ``"."`` or ``","``. With it, thousands may be grouped.
        encoding: The text encoding, where it is neither Unicode nor Windows-1252.
        skip_lines: How many lines at the top to ignore.
    """
    file = Path(path).expanduser().absolute()
    folder = file.parent if root is None else Path(root).expanduser().absolute()
    if file.is_dir():
        raise IsADirectoryError(
            f"{escaped(file)} is a folder; to list its images, use image_folder"
        )
    if separator is not None and (len(separator) != 1 or separator in "\"'\r\n"):
        raise ValueError(f'separator must be one character, such as "," or " ", not {separator!r}')
    if decimal not in (None, ".", ","):
        raise ValueError(f'decimal must be "." or ",", not {decimal!r}')
    if operator.index(skip_lines) < 0:
        raise ValueError(f"skip_lines must be 0 or more, not {skip_lines}")
    options = Options(
        classes=None if classes is None else given_classes(classes),
        path_column=path_column,
        label_columns=[label_column] if isinstance(label_column, (int, str)) else label_column,
        separator=separator,
        label_separator=label_separator,
        decimal=decimal,
        skip_lines=skip_lines,
    )

    prefix = str(folder)
    try:
        text = decode(file.read_bytes(), encoding)
        written, labels = parse(
            text.content, lambda cell: _is_file(prefix, _on_disk(prefix, cell)), options
        )
    except ListError as error:
        raise ListError(f"{escaped(file)}: {error}") from None
    for remark in filter(None, (text.doubt, labels.doubt)):
        warnings.warn(f"{escaped(file)}: {remark}", stacklevel=2)

    names = bytearray()
    for cell in written:
        names += _on_disk(prefix, cell).encode(errors="surrogateescape") + b"\0"
    files = Files(prefix, names, labels.values, labels.classes)
    # A missing file is a bad sample, found when it is read. If all are missing, root is wrong.
    probes = range(0, len(files), max(1, len(files) // _PROBES))
    if not any(_is_file(prefix, files.path_of(index)) for index in probes):
        raise FileNotFoundError(
            f"{escaped(file)} names files that do not exist, such as {escaped(files.path_of(0))}; "
            "pass root=, the folder that its paths start from"
        )
    return files


def _on_disk(folder: str, cell: str) -> str:
    """The path in `cell`, which another system may have written, as this one spells it."""
    name = cell.replace("\\", "/")
    if name.isascii():
        return name
    others = {unicodedata.normalize(form, name) for form in ("NFC", "NFD")} - {name}
    if not others or _is_file(folder, name):
        return name
    return next((other for other in sorted(others) if _is_file(folder, other)), name)


def _is_file(folder: str, name: str) -> bool:
    # Unlike Path.is_file, this says no to a cell that is too long to be a name.
    encoded = name.encode(errors="surrogateescape")
    return os.path.isfile(os.path.join(os.fsencode(folder), encoded))  # noqa: PTH113, PTH118
