"""Labelled files of which some or all are at URLs."""

import os
from collections.abc import Sequence
from functools import partial
from typing import Any
from urllib.parse import quote

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from ..contract import UNDATED
from ..store.per_process import PerProcess
from ..store.remote import REQUESTS
from ..store.store import Store
from ..store.urls import digest, is_http, is_url, shown
from .labelled import Files, Runs
from .reading import file_stamps, read_file

_NO_VERSION = 1


class RemoteFiles(Files):
    """Each file takes a request. Its `root`, and the paths that it gives, hold no credentials."""

    readers = REQUESTS

    def __init__(
        self,
        root: str,
        names: bytes | bytearray,
        labels: NDArray[Any] | Runs | None,
        classes: Sequence[str],
        store: Store,
    ) -> None:
        super().__init__(shown(root), names, labels, classes)
        self._root = root
        self._store = store
        self._versions = PerProcess(partial(np.zeros, len(self), np.uint64))
        """A hash for each file that this process has asked about."""

    def item(self, index: int) -> dict[str, Any]:
        url = self.url_of(index)
        image = self._store.read(url) if is_url(url) else read_file(url)
        return {"image": image, "label": self.label_of(index), "path": shown(url)}

    def __getitems__(self, indices: Sequence[int]) -> list[dict[str, Any]]:
        return [self[index] for index in indices]

    def path_of(self, index: int) -> str:
        """The URL or absolute path of a sample. Touches no file."""
        return shown(self.url_of(index))

    def url_of(self, index: int) -> str:
        """`path_of`, with any credentials."""
        name = self._names[self._position(index)].tobytes()[:-1]
        return joined(self._root, os.fsdecode(name))

    def stamps(self, indices: Sequence[int]) -> list[str]:
        return [f"{self._version(index)} {self.label_of(index)}" for index in indices]

    def _version(self, index: int) -> str:
        if not is_url(url := self.url_of(index)):
            return f"{url} {file_stamps([url])[0]}"
        if not (known := self._versions())[index]:
            file = self._store.look(url)
            version = xxh3_64_intdigest(ascii((file.size, file.version)).encode())
            known[index] = version if file.version else _NO_VERSION
        return f"{digest(url)} {UNDATED if known[index] == _NO_VERSION else known[index]}"


def joined(root: str, name: str) -> str:
    """Where `name` leads from `root`. Either may be a URL, and a root keeps its query."""
    if is_url(name):
        return name
    if not is_url(root) or name.startswith("/"):
        return os.path.join(root, name)  # noqa: PTH118 (Path is far slower)
    name = name.removeprefix("./")
    if not is_http(root):
        return f"{root.rstrip('/')}/{name}"
    folder, mark, query = root.partition("?")
    return f"{folder.rstrip('/')}/{quote(os.fsencode(name))}{mark}{query}"
