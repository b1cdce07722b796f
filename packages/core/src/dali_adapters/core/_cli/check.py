"""Decode every image of a folder, a list or shards, and report bad files and class counts."""

import argparse
import json
import warnings
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from .._errors import ShardError, escaped
from .._images.formats import decoded
from .._source.files.labelled import Files
from .amounts import positive
from .arguments import Images, add_source_arguments, open_source

_CHUNK = 16
_CLASSES_SHOWN = 30


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_source_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    parser.add_argument("--workers", type=positive, metavar="N", help="threads to decode on")


def run(arguments: argparse.Namespace) -> int:
    source = open_source(arguments)
    faults, labels = _examine(source, arguments.workers)
    report = {
        "files": len(source),
        "good": len(source) - len(faults),
        "classes": _count_classes(source, faults, labels),
        "bad": [
            {"index": index, "path": source.path_of(index), "error": error}
            for index, error in faults.items()
        ],
    }
    print(json.dumps(report, indent=2) if arguments.json else _as_text(report))
    return 1 if faults else 0


class _Findings(NamedTuple):
    faults: dict[int, str]
    """What is wrong with each bad file."""

    labels: Counter[int]
    """The good files of each class."""


def _examine(source: Images, workers: int | None) -> _Findings:
    """Not by a loader, which gives up if all files at first are bad."""
    indices = range(len(source))
    chunks = [indices[start : start + _CHUNK] for start in indices[::_CHUNK]]
    faults, labels = findings = _Findings({}, Counter())
    pool = ThreadPoolExecutor(workers)
    bar = tqdm(total=len(source), desc="Decoding", unit=" files", disable=None, leave=False)
    with bar, warnings.catch_warnings():
        # Pillow's remarks on odd metadata name no file, and do not make one bad.
        warnings.filterwarnings("ignore", module="PIL")
        try:
            results = pool.map(partial(_findings_in, source), chunks)
            for chunk, found in zip(chunks, results, strict=True):
                faults.update(found.faults)
                labels.update(found.labels)
                bar.set_postfix(bad=len(faults), refresh=False)
                bar.update(len(chunk))
        finally:
            pool.shutdown(cancel_futures=True)
    return findings


def _findings_in(source: Images, indices: range) -> _Findings:
    faults, labels = findings = _Findings({}, Counter())
    _held = source.fetch_ahead(np.array(indices))
    for index in indices:
        try:
            sample = source[index]
            decoded(sample["image"])
            labels.update(_classes_in(sample["label"], source))
        except ShardError:
            raise
        except Exception as error:  # Decoders raise nearly every kind.
            faults[index] = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return findings


def _classes_in(label: Any, source: Images) -> set[int]:
    """Empty where the label is a measurement, or there is none."""
    if source.classes and isinstance(label, list):
        return set(label)
    return {label} if isinstance(label, int) else set()


def _count_classes(source: Images, faults: dict[int, str], good: Counter[int]) -> dict[str, int]:
    """The good files of each class, even of one that has none."""
    names = dict(enumerate(source.classes))
    labels = {*names, *good}
    if isinstance(source, Files):
        labels.update(*(_classes_in(source.label_of(index), source) for index in faults))
    return {names.get(label, str(label)): good[label] for label in sorted(labels)}


def _as_text(report: dict[str, Any]) -> str:
    lines = []
    if classes := list(report["classes"].items()):
        lines.append(f"{'good':>9}  class")
        if len(classes) > _CLASSES_SHOWN:
            lines[0] += f" (the smallest and largest of {len(classes):,}; --json has them all)"
            classes.sort(key=lambda item: item[1])
            del classes[_CLASSES_SHOWN // 2 : -_CLASSES_SHOWN // 2]
        lines += [*(f"{count:>9,}  {name}" for name, count in classes), ""]
    if report["bad"]:
        lines += [*(f"{bad['path']}: {bad['error']}" for bad in report["bad"]), ""]
    lines.append(f"{report['good']:,} good and {len(report['bad']):,} bad of {report['files']:,}")
    return "\n".join(map(escaped, lines))
