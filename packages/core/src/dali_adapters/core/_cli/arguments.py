"""The arguments that name a data set, and the source that they open."""

import argparse
from collections.abc import Collection
from pathlib import Path
from typing import Any

from .._errors import escaped
from .._source.files.file_list import file_list
from .._source.files.image_folder import image_folder
from .._source.files.labelled import Files
from .._source.store.store import located
from .._source.store.urls import is_url
from .shards import FIELD_OPTIONS, SHARD_OPTIONS, URL_OPTIONS, RecordImages, format_of, open_shards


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


Images = Files | RecordImages
"""A source whose samples are ``{"image": bytes, "label": ..., "path": str}``."""


def add_source_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", nargs="+", metavar="PATH", help="an image folder, a list file, or shards")
    add("--classes", nargs="+", metavar="NAME", help="the names in label order")
    groups = {
        "for a folder": _FOLDER_OPTIONS,
        "for a list": _LIST_OPTIONS,
        "for shards": SHARD_OPTIONS | FIELD_OPTIONS,
        "for URLs": URL_OPTIONS,
    }
    add_options(parser, groups)


def add_options(parser: argparse.ArgumentParser, groups: dict[str, dict[str, Any]]) -> None:
    """Add a flag for each keyword argument in each group."""
    for title, options in groups.items():
        group = parser.add_argument_group(title)
        for name, settings in options.items():
            group.add_argument(_flag(name), **settings)


def open_source(arguments: argparse.Namespace) -> Images:
    path = located(arguments.paths[0])
    is_folder = not is_url(path) and Path(path).is_dir()
    if len(arguments.paths) > 1 or arguments.format or (format_of(path) and not is_folder):
        _given(arguments, SHARD_OPTIONS | FIELD_OPTIONS | URL_OPTIONS, "shards")
        records = open_shards(arguments)
        return RecordImages(records, arguments.image, arguments.label, arguments.classes)
    if is_folder:
        return _open_folder(Path(path), _given(arguments, _FOLDER_OPTIONS, "a folder"))
    if not is_url(path) and not Path(path).exists():
        raise FileNotFoundError(
            f"there is no folder or file {escaped(arguments.paths[0])}; check the path, or "
            "for a pattern of shards, pass --format"
        )
    return file_list(path, **_given(arguments, _LIST_OPTIONS | URL_OPTIONS, "a list"))


def _open_folder(folder: Path, options: dict[str, Any]) -> Files:
    try:
        return image_folder(folder, **options)
    except FileNotFoundError:
        if shard := next((each for each in sorted(folder.iterdir()) if format_of(each.name)), None):
            raise FileNotFoundError(
                f"{escaped(folder)} holds no images, but shards such as {escaped(shard.name)}; "
                "name those, or give a pattern for them"
            ) from None
        raise


def _given(arguments: argparse.Namespace, ours: Collection[str], kind: str) -> dict[str, Any]:
    """The options that were given, all of which must be for this kind of source."""
    names = [
        "classes",
        *_FOLDER_OPTIONS,
        *_LIST_OPTIONS,
        *SHARD_OPTIONS,
        *FIELD_OPTIONS,
        *URL_OPTIONS,
    ]
    given = {name: value for name in names if (value := getattr(arguments, name)) is not None}
    for name in given.keys() - {"classes", *ours}:
        raise ValueError(f"{_flag(name)} does not apply to {kind}")
    return given


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
