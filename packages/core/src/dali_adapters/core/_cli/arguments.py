"""The arguments that name a data set, and the source that they open."""

import argparse
from pathlib import Path
from typing import Any

from .._errors import escaped
from .._source.files.file_list import file_list
from .._source.files.image_folder import image_folder
from .._source.files.labelled import Files


def positive(text: str) -> int:
    """The type of an argument that counts something."""
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a whole number of 1 or more, not {text!r}")
    return int(text)


def _column(text: str) -> int | str:
    return int(text) if text.removeprefix("-").isdecimal() else text


def _character(text: str) -> str:
    return "\t" if text in ("tab", "\\t") else text


_FOLDER_OPTIONS: dict[str, dict[str, Any]] = {
    "extensions": {"nargs": "+", "metavar": "EXT", "help": "the endings of the files to list"},
}
_LIST_OPTIONS: dict[str, dict[str, Any]] = {
    "root": {"metavar": "FOLDER", "help": "where its paths start from (default: its own folder)"},
    "path_column": {"type": _column, "metavar": "COLUMN", "help": "a heading, or a number from 0"},
    "label_column": {
        "type": _column,
        "nargs": "*",
        "metavar": "COLUMN",
        "help": "one, several or none",
    },
    "label_separator": {"metavar": "TEXT", "help": "what stands between labels in one cell"},
    "separator": {"type": _character, "metavar": "CHAR", "help": "what stands between cells"},
    "decimal": {"choices": [".", ","], "metavar": "MARK", "help": "the decimal mark, . or ,"},
    "encoding": {"metavar": "NAME", "help": "the text encoding"},
    "skip_lines": {"type": int, "metavar": "N", "help": "lines to ignore at the top"},
}


def add_source_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", type=Path, metavar="PATH", help="an image folder, or a list file")
    parser.add_argument("--classes", nargs="+", metavar="NAME", help="the names in label order")
    for title, options in (("for a folder", _FOLDER_OPTIONS), ("for a list", _LIST_OPTIONS)):
        group = parser.add_argument_group(title)
        for name, settings in options.items():
            group.add_argument(_flag(name), **settings)


def open_source(arguments: argparse.Namespace) -> Files:
    path = arguments.path.expanduser()
    if not path.exists():
        raise FileNotFoundError(f"there is no folder or file {escaped(path)}; check the path")
    given = {name: value for name, value in vars(arguments).items() if value is not None}
    ours, others = _FOLDER_OPTIONS, _LIST_OPTIONS
    if not path.is_dir():
        ours, others = others, ours
    for name in given.keys() & others:
        raise ValueError(
            f"{_flag(name)} does not apply to a {'folder' if path.is_dir() else 'list'}"
        )
    options = {name: given[name] for name in given.keys() & {"classes", *ours}}
    return image_folder(path, **options) if path.is_dir() else file_list(path, **options)


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
