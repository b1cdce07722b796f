"""The memory of a dense NDArray, which MXNet's Python interface does not give."""

import ctypes
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._import import mx


def address_to_write(array: Any) -> int:
    """Where the values are, once no queued operator reads or writes them."""
    mx.base.check_call(mx.base._LIB.MXNDArrayWaitToWrite(array.handle))
    return _address(array)


def host_view(array: Any) -> NDArray[Any]:
    """A read-only view of a CPU array, once the queued operators have written it."""
    array.wait_to_read()
    return np.asarray(_Owner(array))


class _Owner:
    """Keeps the array alive. DLPack would too, but MXNet's export of bool is unreadable."""

    def __init__(self, array: Any) -> None:
        self._array = array
        self.__array_interface__ = {
            "version": 3,
            "shape": array.shape,
            "typestr": np.dtype(array.dtype).str,
            "data": (_address(array), True),
        }


def _address(array: Any) -> int:
    # This also brings an array from a blocked layout of oneDNN's into row-major order.
    address = ctypes.c_void_p()
    mx.base.check_call(mx.base._LIB.MXNDArrayGetData(array.handle, ctypes.byref(address)))
    return address.value or 0
