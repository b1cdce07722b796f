"""Show, fill or clear the folder of a `cached` source."""

import argparse
import json
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from tqdm import tqdm

from .._errors import escaped
from .._read.cpus import usable_cpus
from .._source.cache.source import Cached, cached
from .._source.cache.store import Store, files_in
from .._source.cache.summary import in_bytes
from .._source.files.labelled import Files
from .amounts import byte_count, positive
from .arguments import add_source_arguments, open_source

_CHUNK = 16


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True, metavar="ACTION")
    show, fill, clear = (
        actions.add_parser(name, help=action.__doc__, description=action.__doc__)
        for name, action in _ACTIONS.items()
    )
    add_source_arguments(fill)
    for action in (show, fill, clear):
        action.add_argument("folder", type=Path, metavar="FOLDER", help="the cache's folder")
    show.add_argument("--json", action="store_true", help="print the report as JSON")
    add = fill.add_argument
    add("--short-side", type=positive, metavar="PIXELS", help="shrink each image to this")
    add("--quality", type=positive, metavar="N", help="keep JPEGs of this quality, and not pixels")
    add(
        "--limit",
        type=byte_count,
        metavar="SIZE",
        help="such as 200GB (default: half the free space)",
    )
    add("--workers", type=positive, metavar="N", help="threads to decode on")


def run(arguments: argparse.Namespace) -> int:
    return _ACTIONS[arguments.action](arguments)


def _show(arguments: argparse.Namespace) -> int:
    """Say what a cache holds."""
    folder = _existing(arguments.folder)
    size = sum(path.stat().st_size for path in files_in(folder))
    contents = [
        {"settings": json.loads(each.settings), "samples": each.samples, "bytes": each.size}
        for each in Store(folder).usage()
    ]
    if arguments.json:
        print(json.dumps({"folder": str(folder), "bytes": size, "contents": contents}, indent=2))
        return 0
    for each in contents:
        given = [f"{k}={v!r}" for k, v in each["settings"].items() if v is not None or k == "image"]
        print(f"{each['samples']:>12,} samples {in_bytes(each['bytes']):>9}  {', '.join(given)}")
    print(f"{in_bytes(size)} in {folder}" if size else f"There is no cache in {folder}")
    return 0


def _fill(arguments: argparse.Namespace) -> int:
    """Keep every image of a folder or list now, as a first epoch would."""
    options = {name: getattr(arguments, name) for name in ("short_side", "quality", "limit")}
    if not isinstance(files := open_source(arguments), Files):
        raise ValueError(
            "fill takes a folder or a list. What is kept of shards depends on the fields that your "
            "program asks for, so let its first epoch fill the cache"
        )
    source = cached(files, arguments.folder, **options)
    indices, bad = range(len(source)), 0
    chunks = [indices[start : start + _CHUNK] for start in indices[::_CHUNK]]
    pool = ThreadPoolExecutor(arguments.workers or usable_cpus())
    with tqdm(total=len(source), desc="Filling", unit=" files", disable=None, leave=False) as bar:
        try:
            for chunk, faults in zip(chunks, pool.map(partial(_keep, source), chunks), strict=True):
                for fault in faults:
                    bar.write(escaped(fault))
                bad += len(faults)
                bar.update(len(chunk))
                if source.refusal:
                    break
        finally:
            pool.shutdown(cancel_futures=True)
    print(source)
    return 1 if bad or source.refusal else 0


def _clear(arguments: argparse.Namespace) -> int:
    """Delete a cache's files, and nothing else in its folder."""
    folder, size = _existing(arguments.folder), 0
    for path in files_in(folder):
        size += path.stat().st_size
        path.unlink()
    print(f"Deleted {in_bytes(size)} from {folder}" if size else f"There is no cache in {folder}")
    return 0


_ACTIONS = {"show": _show, "fill": _fill, "clear": _clear}


def _keep(source: Cached, indices: range) -> list[str]:
    """Read these samples, and say what is wrong with each bad one."""
    try:
        source.__getitems__(indices)
    except Exception as error:  # Decoders raise nearly every kind.
        if len(indices) == 1:
            return [f"{source.path_of(indices[0])}: {getattr(error, 'strerror', None) or error}"]
        return [fault for index in indices for fault in _keep(source, range(index, index + 1))]
    return []


def _existing(folder: Path) -> Path:
    if not (folder := folder.expanduser()).is_dir():
        raise FileNotFoundError(f"there is no folder {folder}; check the path")
    return folder
