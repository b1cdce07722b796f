"""Read the paths and labels out of the text of a list."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import islice

from ...store.urls import is_url
from ..names import some
from .errors import ListError
from .labels import LabelCells, Labels
from .layout import Column, Layout, find_layout
from .rows import SAMPLE_ROWS, Dialect, Exists, Row, is_comment, named_like_image, sniff
from .text import Text


@dataclass(frozen=True)
class Options:
    """The arguments of `file_list` that say how to read the text."""

    classes: Sequence[str] | None = None
    path_column: Column | None = None
    label_columns: Sequence[Column] | None = None
    separator: str | None = None
    label_separator: str | None = None
    decimal: str | None = None
    skip_lines: int = 0


def parse(text: Text, exists: Exists, options: Options, add_path: Callable[[str], None]) -> Labels:
    """The labels in `text`. Each row's path goes to `add_path`, as it is written."""
    text = text._replace(skipped=options.skip_lines)
    dialect, sample = _top_of(text, exists, options)
    if _names_only_urls(sample, exists):
        exists = _is_one_url
        dialect, sample = _top_of(text, exists, options)
    layout = find_layout(sample, cache(exists), options.path_column, options.label_columns)

    labels = LabelCells(len(layout.labels), options.label_separator)
    # Between blanks an empty cell cannot be seen, so a short row might lack any of its cells.
    least_width = layout.width if dialect.separator == " " and layout.width > 2 else 0
    for row in dialect.rows(text):
        if row.line < layout.first_line or is_comment(row, exists):
            continue
        path = row.cell(layout.path)
        if "\n" in path or not (named_like_image(path) or _is_one_url(path) or exists(path)):
            if _repeats_header(row, layout):
                continue
            raise _no_file(row, path)
        if len(row.cells) < least_width or any(row.cells[layout.width :]):
            raise _wrong_width(row, layout)
        add_path(path)
        labels.add([row.cell(column) for column in layout.labels], row.line)
    found = labels.read(options.classes, options.decimal, dialect.separator)
    # Given classes say that there are labels, and every cell has been found among them.
    is_sure = found.values is None or options.classes is not None
    if is_sure or layout.doubt is None:
        return found
    return found._replace(doubts=(layout.doubt, *found.doubts))


def _top_of(text: Text, exists: Exists, options: Options) -> tuple[Dialect, list[Row]]:
    dialect = sniff(text, exists, options.separator, split_rest=options.label_separator is None)
    return dialect, list(islice(dialect.rows(text), SAMPLE_ROWS))


def _names_only_urls(sample: Sequence[Row], exists: Exists) -> bool:
    """Beside a column of files, one of URLs says where they came from, and is not to be read."""
    cells = [cell for row in sample if not is_comment(row, exists) for cell in row.cells]
    files = (
        cell for cell in cells if "://" not in cell and (named_like_image(cell) or exists(cell))
    )
    return any("://" in cell for cell in cells) and not any(files)


def _is_one_url(cell: str) -> bool:
    """Stands in for asking whether a URL exists, which would take a request for each guess."""
    return is_url(cell) and len(cell.split()) == 1


def _repeats_header(row: Row, layout: Layout) -> bool:
    """Lists that were joined end to end each bring their header."""
    return layout.header is not None and row.cells == layout.header.cells


def _no_file(row: Row, path: str) -> ListError:
    found = f"{some([path])} is neither an image nor an existing file" if path else "it is empty"
    return ListError(
        f"line {row.line} should have a path, but {found}; correct the line, start it with '# ' "
        "if it is a note, or check path_column= and separator="
    )


def _wrong_width(row: Row, layout: Layout) -> ListError:
    model = f"the header on line {layout.header.line} has" if layout.header else "most rows have"
    return ListError(
        f"line {row.line} has {row.width} cells ({some(row.cells, 6)}), but {model} "
        f"{layout.width}; quote a cell that holds the separator, or pass label_separator= "
        "if rows have differing numbers of labels"
    )
