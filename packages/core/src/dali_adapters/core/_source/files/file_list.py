"""Read a list of image files and their labels."""

import operator
import os
import re
import unicodedata
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ..._errors import escaped
from ..store.store import RETRIES, Store, located
from ..store.urls import is_http, is_url, scrubbed, shown
from .labelled import Files
from .names import given_classes
from .remote import RemoteFiles, joined
from .table.errors import ListError
from .table.labels import Labels
from .table.parse import Options, parse
from .table.text import decode

_PROBES = 100
_FILE_NAME = re.compile(r"\S\.[A-Za-z]\w{1,4}$")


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
    storage_options: Mapping[str, Any] | None = None,
    retries: int = RETRIES,
) -> Files:
    """The images named in a text file: DALI's ``path label`` lines, or a table such as a CSV.

    Samples are ``{"image": bytes, "label": ..., "path": str}``, in the order of the list. A label
    is an int, a float, a list of them, or `None` if the list has no labels. Words become positions
    in the source's `classes`. The form of the list is worked out from its content; where it could
    be read in two ways, a `ValueError` names the line and the argument that settles it.

    Args:
        path: The list. It, `root` and the paths in it may be URLs.
        root: The folder that relative paths start from; by default, the list's own.
        classes: The class names in label order; by default, the list's words, sorted.
        path_column: The column of the paths: a heading, or a number counting from 0.
        label_column: The column of the label; a list for several labels, or ``[]`` for none.
        label_separator: What stands between several labels in one cell.
        separator: The character between cells. A space stands for any run of blanks.
        decimal: The decimal mark, ``"."`` or ``","``. With it, thousands may be grouped.
        encoding: The text encoding, where it is neither Unicode nor Windows-1252.
        skip_lines: How many lines at the top to ignore.
        storage_options: For fsspec, which reads the URLs: keys, an endpoint, headers.
        retries: How often a request is repeated after a time-out, a 5xx reply or a cut one.
    """
    file, store = located(path), Store(storage_options, retries)
    folder = _folder_of(file) if root is None else located(root)
    if not is_url(file) and Path(file).is_dir():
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

    names, labels = _read_list(file, folder, store, encoding, options)
    if not is_url(folder) and b"://" not in names:
        files = Files(folder, names, labels.values, labels.classes)
        exists = (_is_file(folder, files.path_of(index)) for index in _probes(files))
    else:
        files = remote = RemoteFiles(folder, names, labels.values, labels.classes, store)
        if b"://" in names[: names.index(0)]:  # Whole URLs do not depend on root.
            return files
        exists = (store.has(remote.url_of(index)) for index in _probes(files))
    # A missing file is a bad sample, found when it is read. If all are missing, root is wrong.
    if not any(exists):
        raise FileNotFoundError(
            f"{escaped(shown(file))} names files that do not exist, such as "
            f"{escaped(files.path_of(0))}; pass root=, the folder that its paths start from"
        )
    return files


def _read_list(
    file: str, folder: str, store: Store, encoding: str | None, options: Options
) -> tuple[bytearray, Labels]:
    """The paths, each followed by a zero byte, and the labels. The text ends with this call."""
    names, title = bytearray(), escaped(shown(file))

    def add_path(cell: str) -> None:
        names.extend(_on_disk(folder, cell).encode(errors="surrogateescape") + b"\0")

    def exists(cell: str) -> bool:
        if not is_url(folder):
            return _is_file(folder, _on_disk(folder, cell))
        # Asking takes a request, so only where a file might otherwise pass for a comment.
        is_named = _FILE_NAME.search(cell) is not None and not is_url(cell)
        return is_named and (cell[0] != "#" or store.has(joined(folder, cell)))

    try:
        text = decode(store.read(file), encoding)
        labels = parse(text, exists, options, add_path)
    except ListError as error:
        problem = scrubbed(str(error))
    else:
        for remark in filter(None, (text.doubt, *labels.doubts)):
            warnings.warn(f"{title}: {remark}", stacklevel=3)
        return names, labels
    raise ListError(f"{title}: {problem}")


def _folder_of(file: str) -> str:
    place, mark, query = file.partition("?") if is_http(file) else (file, "", "")
    return place.rpartition("/")[0] + mark + query if is_url(file) else str(Path(file).parent)


def _probes(files: Files) -> range:
    return range(0, len(files), max(1, len(files) // _PROBES))


def _on_disk(folder: str, cell: str) -> str:
    """The path in `cell`, which another system may have written, as this one spells it."""
    name = cell.removeprefix("file://").replace("\\", "/")
    if name.isascii() or is_url(name) or is_url(folder):
        return name
    others = {unicodedata.normalize(form, name) for form in ("NFC", "NFD")} - {name}
    if not others or _is_file(folder, name):
        return name
    return next((other for other in sorted(others) if _is_file(folder, other)), name)


def _is_file(folder: str, name: str) -> bool:
    # Unlike Path.is_file, this says no to a cell that is too long to be a name.
    encoded = name.encode(errors="surrogateescape")
    return os.path.isfile(os.path.join(os.fsencode(folder), encoded))  # noqa: PTH113, PTH118
