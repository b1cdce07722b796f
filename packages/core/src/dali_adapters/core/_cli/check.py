"""Decode every image of a folder or list, and report the bad files and the class counts."""

import argparse
import json
import warnings
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from tqdm import tqdm

from .._errors import escaped
from .._images.formats import decoded
from .._source.files.labelled import Files
from .arguments import add_source_arguments, open_source, positive

_CHUNK = 16
_CLASSES_SHOWN = 30


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_source_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    parser.add_argument("--workers", type=positive, metavar="N", help="threads to decode on")


def run(arguments: argparse.Namespace) -> int:
    source = open_source(arguments)
    faults = _find_faults(source, arguments.workers)
    report = {
        "files": len(source),
        "good": len(source) - len(faults),
        "classes": _count_classes(source, faults),
        "bad": [
            {"index": index, "path": source.path_of(index), "error": error}
            for index, error in faults.items()
        ],
    }
    print(json.dumps(report, indent=2) if arguments.json else _as_text(report))
    return 1 if faults else 0


def _find_faults(source: Files, workers: int | None) -> dict[int, str]:
    """What is wrong with each bad file. Not by a loader, which gives up if all at first are bad."""
    indices = range(len(source))
    chunks = [indices[start : start + _CHUNK] for start in indices[::_CHUNK]]
    faults: dict[int, str] = {}
    pool = ThreadPoolExecutor(workers)
    bar = tqdm(total=len(source), desc="Decoding", unit=" files", disable=None, leave=False)
    with bar, warnings.catch_warnings():
        # Pillow's remarks on odd metadata name no file, and do not make one bad.
        warnings.filterwarnings("ignore", module="PIL")
        try:
            results = pool.map(partial(_faults_in, source), chunks)
            for chunk, found in zip(chunks, results, strict=True):
                faults |= found
                bar.set_postfix(bad=len(faults), refresh=False)
                bar.update(len(chunk))
        finally:
            pool.shutdown(cancel_futures=True)
    return faults


def _faults_in(source: Files, indices: range) -> dict[int, str]:
    faults = {}
    for index in indices:
        try:
            decoded(source[index]["image"])
        except Exception as error:  # Decoders raise nearly every kind.
            faults[index] = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return faults


def _count_classes(source: Files, faults: dict[int, str]) -> dict[str, int]:
    """The good files of each class. Empty where the labels are measurements, or there are none."""
    counts = Counter(dict.fromkeys(range(len(source.classes)), 0))
    for index in range(len(source)):
        label = source.label_of(index)
        if source.classes and isinstance(label, list):
            counts.update(dict.fromkeys(label, int(index not in faults)))
        elif isinstance(label, int):
            counts[label] += index not in faults
    return {source.classes[n] if source.classes else str(n): counts[n] for n in sorted(counts)}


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
