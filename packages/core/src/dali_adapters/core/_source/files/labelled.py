"""Labelled files, as `image_folder` and `file_list` return them."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..combine.combined import Composable
from .reading import file_stamps, read_file, read_files


class Runs:
    """Rows of differing lengths in two flat arrays, so that a row costs no Python object."""

    def __init__(self, values: NDArray[Any], ends: NDArray[np.integer[Any]]) -> None:
        self._values = values
        self._bounds = np.zeros(len(ends) + 1, np.min_scalar_type(len(values)))
        self._bounds[1:] = ends

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def __getitem__(self, row: int) -> NDArray[Any]:
        return self._values[self._bounds[row] : self._bounds[row + 1]]

    def joined(self, rows: list[int]) -> bytes:
        """The bytes of these rows, one after another."""
        values, bounds = self._values.data, self._bounds.data
        return b"".join([values[bounds[row] : bounds[row + 1]] for row in rows])


class Files(Composable):
    """A source whose samples are ``{"image": bytes, "label": ..., "path": str}``.

    `root` is the absolute folder that relative paths start from. `classes` names the labels, and
    is empty where the labels are not names. A file with no label has the label `None`.
    """

    is_fixed = True
    _noun = "files"

    def __init__(
        self,
        root: str,
        names: bytes | bytearray,
        labels: NDArray[Any] | Runs | None,
        classes: Sequence[str] = (),
    ) -> None:
        """`names` holds each file's path, as the system encodes it, followed by a zero byte."""
        self.root = root
        self.classes = list(classes)
        self._labels = labels
        characters = np.frombuffer(names, np.uint8)
        self._names = Runs(characters, np.flatnonzero(characters == 0) + 1)

    def __len__(self) -> int:
        return len(self._names)

    def item(self, index: int) -> dict[str, Any]:
        path = self.path_of(index)
        return {"image": read_file(path), "label": self.label_of(index), "path": path}

    def __getitems__(self, indices: Sequence[int]) -> list[dict[str, Any]]:
        rows = list(map(range(len(self)).__getitem__, indices))
        paths, labels = self._paths(rows), self._labels_of(rows)
        return [
            {"image": data, "label": label, "path": path}
            for data, label, path in zip(read_files(paths), labels, paths, strict=True)
        ]

    def _origin(self) -> str:
        return f" under {self.root!r}"

    def path_of(self, index: int) -> str:
        """The absolute path of a sample. Touches no file."""
        name = self._names[self._position(index)].tobytes()[:-1]
        return os.path.join(self.root, os.fsdecode(name))  # noqa: PTH118 (Path is far slower)

    def label_of(self, index: int) -> Any:
        """The label of a sample: a number, a list of numbers, or `None`. Touches no file."""
        position = self._position(index)
        return None if self._labels is None else self._labels[position].tolist()

    def stamps(self, indices: Sequence[int]) -> list[str]:
        paths = self._paths(rows := list(indices))
        facts = zip(paths, file_stamps(paths), self._labels_of(rows), strict=True)
        return [f"{path} {stamp} {label}" for path, stamp, label in facts]

    def _labels_of(self, rows: list[int]) -> list[Any]:
        if isinstance(self._labels, np.ndarray):
            return list(self._labels[rows].tolist())
        return list(map(self.label_of, rows))

    def _paths(self, rows: list[int]) -> list[str]:
        """`path_of` for many rows, at a fraction of its cost for each."""
        names = os.fsdecode(self._names.joined(rows)).split("\0")[:-1]
        if os.sep != "/":
            return [os.path.join(self.root, name) for name in names]  # noqa: PTH118
        folder = os.path.join(self.root, "")  # noqa: PTH118
        return [name if name[:1] == "/" else folder + name for name in names]
