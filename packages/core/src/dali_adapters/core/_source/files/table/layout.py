"""Find where the data starts, and which columns hold the paths and the labels."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from ..names import canonical, some
from .errors import ListError
from .numbers import looks_numeric
from .rows import Exists, Row, is_comment, mentions_image, named_like_image

Column = int | str

# These match a heading in lower case, without its spaces and punctuation.
_PATH = re.compile(r"(image|img|photo|picture|file|rel|relative|full|f)*(path|name|file|id)?s?")
_URL = re.compile(r"\w*ur[li]s?|(image|img|photo|picture|file)?link")
_LABEL = re.compile(r"(label|class|target|category|classes)s?(id|idx|index|name)?")
_NUMBERED_LABEL = re.compile(r"(label|class|target)\d*")
_ALSO_A_LABEL = re.compile(r"y|tags?|klasse|classe|clase|kategorie|cat[eé]gor[ií][ae]|etiqueta")
_ROW_NUMBER = re.compile(r"(unnamed\d*|index|idx|row|no|nr)?")
_NOT_A_LABEL = re.compile(
    r"(image|img|file)?(id|width|height|size|bytes|split|fold|subset|set|notes?|comments?|date|"
    r"remarks?|description|url|source|licen[cs]e|md5|sha\d*|hash)"
)
_FILE_LIKE = re.compile(r"\S\.(?!path|name|file|csv|tsv|txt|xls)[a-z]\w{1,3}$", re.IGNORECASE)


@dataclass(frozen=True)
class Layout:
    """What the rows at the top of a list say about all of them. Columns count from 0."""

    first_line: int
    header: Row | None
    width: int
    path: int
    labels: tuple[int, ...]
    doubt: str | None
    """A warning, if nothing but the lack of another column made one the label."""


def find_layout(
    sample: Sequence[Row],
    exists: Exists,
    path_column: Column | None,
    label_columns: Sequence[Column] | None,
) -> Layout:
    """The layout of a list that starts with the rows in `sample`."""
    data = [
        row
        for row in sample
        if not is_comment(row, exists) and any(named_like_image(c) or exists(c) for c in row.cells)
    ]
    if not data:
        start = f"line {sample[0].line} reads {some(sample[0].cells)}" if sample else "it is empty"
        raise ListError(
            f"no row at the top of the list names an image or an existing file ({start}); "
            "give each path with its extension, and check root= and separator="
        )
    above = [row for row in sample if row.line < data[0].line]
    with_files = _columns_with_files(data, exists)
    usual_width = Counter(row.width for row in data).most_common(1)[0][0]
    header = _find_header(above, with_files, usual_width)
    names = header.cells if header else []

    path = (
        _guess_path(with_files, names, data[0])
        if path_column is None
        else _resolve("path_column", path_column, names, data)
    )
    _refuse_lost_rows(above, data, path, exists)
    width = len(names) or usual_width
    others = [
        column
        for column in range(width)
        if column not in (path, *with_files)
        and (any(row.cell(column) for row in data) or (header and header.cell(column)))
    ]
    doubt = None
    if label_columns is not None:
        labels = [_resolve("label_column", column, names, data) for column in label_columns]
        width = len(names) or max(row.width for row in data)
    elif header is None:
        labels = _guess_unnamed(others, path, data, may_be_index=True)
    elif _is_numbered(header):
        labels = _guess_unnamed([c for c in others if names[c]], path, data, may_be_index=False)
    else:
        labels = _guess_named(others, header)
        doubt = _doubt(labels[0], header, above) if len(labels) == 1 else None
    return Layout(data[0].line, header, width, path, tuple(labels), doubt)


def _is_label_heading(heading: str) -> bool:
    return any(words.fullmatch(_key(heading)) for words in (_LABEL, _NUMBERED_LABEL, _ALSO_A_LABEL))


def _doubt(column: int, header: Row, above: Sequence[Row]) -> str | None:
    heading = header.cell(column)
    if not _key(heading) or any(_is_label_heading(row.cell(column)) for row in (header, *above)):
        return None
    return (
        f"the column {some([heading])} gives the labels, as no heading says label; pass "
        f"label_column={heading!r} to confirm that, or [] for no labels"
    )


def _key(heading: str) -> str:
    return re.sub(r"[\W_]+", "", canonical(heading).casefold())


def _is_path_heading(heading: str) -> bool:
    return bool((key := _key(heading)) and (_PATH.fullmatch(key) or _URL.fullmatch(key)))


def _is_numbered(header: Row) -> bool:
    """Whether the headings are 0, 1, 2, as pandas writes for columns that have no names."""
    headings = [cell for cell in header.cells if cell]
    return headings == [str(number) for number in range(len(headings))]


def _columns_with_files(data: Sequence[Row], exists: Exists) -> list[int]:
    """The columns in which about as many cells name a file as in any other."""
    counts = Counter(c for row in data for c, cell in enumerate(row.cells) if exists(cell))
    counts = counts or Counter(
        c for row in data for c, cell in enumerate(row.cells) if named_like_image(cell)
    )
    most = max(counts.values())
    return sorted(column for column, count in counts.items() if 2 * count > most)


def _find_header(above: Sequence[Row], with_files: Sequence[int], width: int) -> Row | None:
    """The row that names the columns, among the titles and notes above the data."""
    for row in reversed(above):
        # NumPy starts its header with "#", and R gives its column of row names no heading.
        readings = [row, Row(row.line, row.cells[1:]), Row(row.line, ["", *row.cells])]
        fits = [True, row.cells[0] == "#", row.width == width - 1]
        for reading, fit in zip(readings, fits, strict=True):
            if fit and any(_is_path_heading(reading.cell(column)) for column in with_files):
                is_title = reading.width == 1 < width
                if not is_title:
                    return reading
    wide = (row for row in reversed(above) if row.width >= width and row.cell(with_files[0]))
    return next(
        (row for row in wide if not row.cells[0].startswith("#") or row.width == width), None
    )


def _refuse_lost_rows(above: Sequence[Row], data: Sequence[Row], path: int, exists: Exists) -> None:
    """A row with a mistyped path, or another separator, must not pass for a title or a header."""
    known = {(column, cell) for row in data for column, cell in enumerate(row.cells) if cell}
    below_header = False
    for row in above:
        cell = row.cell(path)
        if _is_path_heading(cell):
            # "Photos" may well start a title, but hardly one that goes on with "Label".
            sure = not _key(cell).endswith("s") or any(_LABEL.match(_key(c)) for c in row.cells)
            below_header = sure and row.width >= data[0].width and not is_comment(row, exists)
            continue
        is_rule = not "".join(row.cells).strip("-=:")
        if is_rule or is_comment(row, exists) or _is_numbered(row):
            continue
        shaped_like_data = row.width == data[0].width > 1 and (
            "/" in cell
            or not named_like_image(data[0].cell(path))
            or any(map(looks_numeric, row.cells))
            or not known.isdisjoint(enumerate(row.cells))
        )
        names_a_file = _FILE_LIKE.search(cell) or any(map(mentions_image, row.cells))
        if below_header or shaped_like_data or names_a_file:
            raise ListError(
                f"line {row.line} looks like a sample, but {some([cell])} is neither an image "
                f"nor an existing file; correct it, or pass skip_lines={row.line} if it is a title"
            )


def _resolve(argument: str, column: Column, names: Sequence[str], data: Sequence[Row]) -> int:
    if isinstance(column, int):
        width = max(len(names), *(row.width for row in data))
        if not -width <= column < width:
            raise ListError(
                f"{argument}={column}, but line {data[0].line} has columns 0 to {width - 1}"
            )
        return column % width
    matches = [c for c, name in enumerate(names) if name == column]
    matches = matches or [c for c, name in enumerate(names) if _key(name) == _key(column)]
    if len(matches) != 1:
        found = f"the header holds {some(names, 12)}" if names else "the list has no header"
        raise ListError(
            f"{argument}={column!r} does not name one column: {found}; "
            "pass a heading, or a column's number counting from 0"
        )
    return matches[0]


def _guess_path(with_files: Sequence[int], names: Sequence[str], first: Row) -> int:
    named = [c for c in with_files if c < len(names) and _is_path_heading(names[c])]
    local = [c for c in named if not _URL.fullmatch(_key(names[c]))]
    for candidates in (with_files, local):
        if len(candidates) == 1:
            return candidates[0]
    raise ListError(
        f"line {first.line} names several files ({some([first.cell(c) for c in with_files])}); "
        f"choose the images with path_column=, such as path_column={with_files[0]}"
    )


def _guess_named(others: Sequence[int], header: Row) -> list[int]:
    keys = {column: _key(header.cell(column)) for column in others}

    def matching(pattern: re.Pattern[str]) -> list[int]:
        return [column for column, key in keys.items() if pattern.fullmatch(key)]

    numbered = matching(_NUMBERED_LABEL)
    stems = {keys[column].rstrip("0123456789") for column in numbered}
    if len(stems) == 1 and len({keys[column] for column in numbered}) == len(numbered) > 1:
        return sorted(numbered, key=lambda column: (len(keys[column]), keys[column]))
    rest = [column for column in others if not _ROW_NUMBER.fullmatch(keys[column])]
    # A column with no heading is pandas' index if it comes first, and could be anything if not.
    rest = rest or [column for column in others if column and not keys[column]]
    if not rest:
        return []
    candidates = (
        [column for column in rest if keys[column] in ("label", "labels")]
        or matching(_LABEL)
        or [column for column in rest if not _NOT_A_LABEL.fullmatch(keys[column])]
    )
    if len(candidates) == 1:
        return candidates
    headings = [header.cell(column) for column in candidates or rest]
    raise ListError(
        f"line {header.line} does not say which of {some(headings, 12)} holds the label; pass "
        f"label_column={headings[0]!r}, a list for several labels, or [] for none"
    )


def _guess_unnamed(
    others: Sequence[int], path: int, data: Sequence[Row], *, may_be_index: bool
) -> list[int]:
    if len(others) == 1:
        cells = [row.cell(others[0]) for row in data]
        if not (may_be_index and others[0] < path and len(cells) > 2 and _counts_up(cells)):
            return list(others)
    elif all(c > path and any(looks_numeric(row.cell(c)) for row in data) for c in others):
        return list(others)
    raise ListError(
        f"line {data[0].line} reads {some(data[0].cells, 12)}, and no header says which cell is "
        f"the label; pass label_column={others[-1] if others[0] < path else others[0]} (columns "
        "count from 0), a list for several labels, or [] for none. Quote a label that has spaces"
    )


def _counts_up(cells: list[str]) -> bool:
    return any(cells == [str(start + n) for n in range(len(cells))] for start in (0, 1))
