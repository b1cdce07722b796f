"""The arguments that name shards, and their records as labelled images."""

import argparse
import json
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._source.combine.combined import Composable
from .._source.files.names import IMAGE_EXTENSIONS, some
from .._source.records.parquet import parquet
from .._source.records.recordio import recordio
from .._source.records.source import Records
from .._source.records.tar import tar_shards
from .._source.records.tfrecord import tfrecords
from .._source.store.urls import shown
from .amounts import byte_count

_OPEN: dict[str, Callable[..., Records]] = {
    "tar": tar_shards,
    "tfrecord": tfrecords,
    "recordio": partial(recordio, labels=float),
    "parquet": parquet,
}
_ENDINGS = {
    "tar": r"\.(tar(\.\w+)?|tgz)",
    "parquet": r"\.(parquet|pq)",
    "recordio": r"\.rec",
    "tfrecord": r"(\.(tfrecords?|tfrec|records?)(-.*)?|-of-[\d*?]+)(\.gz|\.z)?",
}
_IMAGE_FIELDS = ("image", "image/encoded", "img", "image_raw", "encoded")
_LABEL_FIELDS = ("label", "cls", "image/class/label", "class", "target", "labels")


def _options(text: str) -> dict[str, Any]:
    try:
        return dict(json.loads(text))
    except (TypeError, ValueError):  # argparse would repeat the text, and any key in it.
        raise argparse.ArgumentTypeError("must be a JSON object") from None


URL_OPTIONS: dict[str, dict[str, Any]] = {
    "storage_options": {"type": _options, "metavar": "JSON", "help": "for fsspec"},
    "retries": {"type": int, "metavar": "N", "help": "how often a failed request is repeated"},
}
SHARD_OPTIONS: dict[str, dict[str, Any]] = {
    "format": {"choices": list(_OPEN), "help": "where the names do not show it"},
    "cache": {"metavar": "FOLDER", "help": "for indexes and unpacked shards"},
    "cache_limit": {"type": byte_count, "metavar": "SIZE", "help": "for unpacked shards: 200GB"},
    "index": {"metavar": "FILE", "help": "what `dali-adapters index --output` wrote"},
}
FIELD_OPTIONS: dict[str, dict[str, Any]] = {
    "image": {"metavar": "FIELD", "help": "the extension, feature or column of the images"},
    "label": {"metavar": "FIELD", "help": "that of the labels"},
}


def format_of(url: str) -> str | None:
    """The format that a name or a pattern shows."""
    name = shown(url).lower()
    return next((kind for kind, end in _ENDINGS.items() if re.search(rf"{end}\*?$", name)), None)


def open_shards(arguments: argparse.Namespace) -> Records:
    """The records in `arguments.paths`."""
    kinds = {arguments.format or format_of(path) for path in arguments.paths}
    if len(kinds) > 1 or (kind := kinds.pop()) is None:
        raise ValueError(
            f"the names do not show one format of shards; pass --format {'|'.join(_OPEN)}"
        )
    names = (URL_OPTIONS | SHARD_OPTIONS).keys() - {"format"}
    given = {name: value for name in names if (value := getattr(arguments, name)) is not None}
    return _OPEN[kind](arguments.paths, **given)


class RecordImages(Composable):
    """Records in the form of `image_folder`'s samples."""

    def __init__(
        self, records: Records, image: str | None, label: str | None, classes: Sequence[str] | None
    ) -> None:
        self.classes = classes or records.classes
        self._records = records
        self._image = image
        self._label = label

    def __len__(self) -> int:
        return len(self._records)

    def item(self, index: int) -> dict[str, Any]:
        record = self._records[index]
        files = (name for name in record if f".{name}".endswith(IMAGE_EXTENSIONS))
        # Beside a photo, a PNG or a name such as "depth.png" is likely its annotation.
        usual = [*_IMAGE_FIELDS, *sorted(files, key=lambda name: ("." in name, name == "png"))]
        image = _single(_field(record, self._image, usual, "--image"))
        if not isinstance(image, bytes):
            raise ValueError(f"it has no image among {some(list(record), 12)}; pass --image")
        label = _single(_field(record, self._label, _LABEL_FIELDS, "--label"))
        if isinstance(label, float) and label.is_integer():
            label = int(label)
        return {"image": image, "label": label, "path": self.path_of(index)}

    def path_of(self, index: int) -> str:
        """The shard and key of a record."""
        return self._records.path_of(index)

    def parts(self) -> Sequence[Any]:
        return [self._records]

    @property
    def fetches_ahead(self) -> bool:
        return self._records.fetches_ahead

    def fetch_ahead(self, indices: NDArray[np.int64]) -> Sequence[object]:
        return self._records.fetch_ahead(indices)


def _field(record: Mapping[str, Any], given: str | None, usual: Sequence[str], flag: str) -> Any:
    if given is not None and given not in record:
        raise ValueError(f"it has no {given!r}, only {some(list(record), 12)}; check {flag}")
    return next((record[name] for name in ([given] if given else usual) if name in record), None)


def _single(value: Any) -> Any:
    """A Python value; and since TFRecord has only lists, a list of one as its entry."""
    value = value.tolist() if isinstance(value, (np.ndarray, np.generic)) else value
    return value[0] if isinstance(value, list) and len(value) == 1 else value
