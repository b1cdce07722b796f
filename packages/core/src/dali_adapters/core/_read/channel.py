"""Messages between a loader and one worker process, which take turns."""

import io
import pickle
from multiprocessing.connection import Connection
from typing import Any

from .pickling import Pickler, Unpickler
from .shared import Borrower, Lender

_LARGE = 32 * 1024


class Channel:
    """A socket for pickles, and in each direction shared memory for the large arrays in them."""

    def __init__(self, socket: int, outgoing: int, incoming: int) -> None:
        self._connection = Connection(socket)
        self._lender, self._borrower = Lender(outgoing), Borrower(incoming)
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
        Pickler(stream, self.classes, buffer_callback=in_band).dump(message)
        places = list(map(self._lender.lend, large))
        self._connection.send((places, self._borrower.returns(), stream.getvalue()))

    def receive(self) -> Any:
        """Wait for the next message. Raises `EOFError` if the other side has gone."""
        places, returned, data = self._connection.recv()
        self._lender.take_back(returned)
        buffers = list(map(self._borrower.borrow, places))
        return Unpickler(io.BytesIO(data), self.classes, buffers=buffers).load()

    def poll(self, seconds: float) -> bool:
        """Whether a message, or the end of the connection, comes within `seconds`."""
        return self._connection.poll(seconds)

    def close(self) -> None:
        """Close this side."""
        self._connection.close()
        self._lender.close()
        self._borrower.close()
