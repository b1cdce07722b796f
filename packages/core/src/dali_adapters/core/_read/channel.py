"""Messages between a loader and one worker process, which take turns."""

import io
import pickle
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle
import numpy as np

from .._arrays.registry import adapter_for
from .._source.tables import compacted
from .mapped import MappedFiles

_LARGE = 32 * 1024


class Channel:
    """A socket for pickles, and a nameless shared-memory file for the large arrays in them.

    The file has no name, so that nothing is left behind however either side ends.
    """

    def __init__(self, socket: int, memory: int) -> None:
        self._connection = Connection(socket)
        self._memory = io.FileIO(memory, "r+")
        self.classes: list[type] = []
        """Classes that both sides hold in this order. They cross as their place in the list."""

    def send(self, message: Any) -> None:
        """Send anything that cloudpickle takes. Nothing is sent if pickling fails."""
        large: list[memoryview] = []

        def in_band(buffer: pickle.PickleBuffer) -> bool:
            if buffer.raw().nbytes < _LARGE:
                return True
            large.append(buffer.raw())
            return False

        stream = io.BytesIO()
        _Pickler(stream, self.classes, buffer_callback=in_band).dump(message)
        self._memory.seek(0)
        for view in large:
            while view:
                view = view[self._memory.write(view) :]
        self._connection.send(([view.nbytes for view in large], stream.getvalue()))

    def receive(self) -> Any:
        """Wait for the next message. Raises `EOFError` if the other side has gone."""
        sizes, data = self._connection.recv()
        buffers = [np.empty(size, np.uint8).data for size in sizes]
        self._memory.seek(0)
        for view in buffers:
            while view:
                view = view[self._memory.readinto(view) :]
        return _Unpickler(io.BytesIO(data), self.classes, buffers=buffers).load()

    def poll(self, seconds: float) -> bool:
        """Whether a message, or the end of the connection, comes within `seconds`."""
        return self._connection.poll(seconds)

    def close(self) -> None:
        """Close this side."""
        self._connection.close()
        self._memory.close()


def dumps_with_classes(value: Any) -> tuple[bytes, list[type]]:
    """Pickle `value`, and after it the list of the classes in it.

    A class from a script or a function crosses by value. If it came back that way, loading it
    would overwrite the methods of the original; with this list it can come back by number.
    """
    stream = io.BytesIO()
    pickler = _Pickler(stream, [], MappedFiles())
    pickler.dump(value)
    classes = list(pickler.by_value)
    pickler.dump(classes)
    return stream.getvalue(), classes


def loads_with_classes(data: bytes) -> tuple[Any, list[type]]:
    """The inverse of `dumps_with_classes`."""
    unpickler = pickle.Unpickler(io.BytesIO(data))
    return unpickler.load(), unpickler.load()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(
        self,
        stream: io.BytesIO,
        shared: list[type],
        files: MappedFiles | None = None,
        **options: Any,
    ) -> None:
        super().__init__(stream, protocol=5, **options)
        self._files = files
        self._numbers = {id(kind): number for number, kind in enumerate(shared)}
        self.by_value: list[type] = []

    def reducer_override(self, value: Any) -> Any:
        kind: type = type(value)
        if kind is np.ndarray or kind is np.memmap:
            return self._files.reduce(value) if self._files else NotImplemented
        # Unlike `persistent_id`, this method is not called for each number, string and list.
        if id(value) in self._numbers:
            return _shared_class, (self._numbers[id(value)],)
        if adapter := adapter_for(kind):
            return adapter.reduce(value)
        if kind.__module__ == "pyarrow.lib" and (compact := compacted(value)) is not value:
            return compact.__reduce__()
        reduced = super().reducer_override(value)
        if isinstance(value, type) and reduced is not NotImplemented:
            self.by_value.append(value)
        return reduced


class _Unpickler(pickle.Unpickler):
    def __init__(self, stream: io.BytesIO, shared: list[type], **options: Any) -> None:
        super().__init__(stream, **options)
        self._shared = shared

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        return self._shared.__getitem__ if found is _shared_class else found


def _shared_class(number: int) -> type:
    raise pickle.UnpicklingError(f"class {number} is known only to the channel that sent it")
