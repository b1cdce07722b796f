"""Labelled files, as `image_folder` and `file_list` return them."""

import operator
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..contract import BaseSource

_READ_FLAGS = os.O_RDONLY | getattr(os, "O_BINARY", 0)


class Runs:
    """Rows of differing lengths in two flat arrays, so that a row costs no Python object."""

    def __init__(self, values: NDArray[Any], ends: NDArray[np.integer[Any]]) -> None:
        self._values = values
        self._bounds = np.concatenate([[0], ends]).astype(np.min_scalar_type(len(values)))

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def __getitem__(self, row: int) -> NDArray[Any]:
        return self._values[self._bounds[row] : self._bounds[row + 1]]


class Files(BaseSource):
    """A source whose samples are ``{"image": bytes, "label": ..., "path": str}``.

    `root` is the absolute folder that relative paths start from. `classes` names the labels, and
    is empty where the labels are not names. A file with no label has the label `None`.
    """

    is_fixed = True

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

    def __getitem__(self, index: int) -> dict[str, Any]:
        path = self.path_of(index)
        return {"image": _read(path), "label": self.label_of(index), "path": path}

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

    def stamp(self, index: int) -> str:
        path = self.path_of(index)
        file = os.stat(path)  # noqa: PTH116 (Path is far slower)
        # A copy or an archive may set the time of the last write, but not that of the last change.
        return f"{path} {file.st_size} {file.st_mtime_ns} {file.st_ctime_ns} {self.label_of(index)}"

    def _position(self, index: int) -> int:
        position, count = operator.index(index), len(self)
        if not -count <= position < count:
            raise IndexError(f"index {position} is out of range for {count} files")
        return position % count


def _read(path: str) -> bytes:
    # Four system calls. Path.read_bytes makes eight, and gives up the GIL for most of them.
    descriptor = os.open(path, _READ_FLAGS)
    try:
        size = os.fstat(descriptor).st_size
        data = os.read(descriptor, size + 1)
        if len(data) != size:
            # A network file system may give less than was asked for, or a stale size.
            data += b"".join(iter(lambda: os.read(descriptor, 1 << 20), b""))
        return data
    except OSError as error:
        error.filename = path
        raise
    finally:
        os.close(descriptor)
