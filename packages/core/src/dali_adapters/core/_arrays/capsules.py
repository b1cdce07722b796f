"""DLPack capsules: where one's memory lives, found without using the capsule up."""

import ctypes
from typing import Any

# The byte offset of the DLDevice in the struct that each kind of capsule points to.
_DEVICE_OFFSETS = {b"dltensor": 8, b"dltensor_versioned": 40}

_get_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def is_capsule(value: object) -> bool:
    """Whether `value` is a capsule of any kind."""
    return type(value).__name__ == "PyCapsule"


class Capsule:
    """A DLPack capsule behind the protocol that consumers ask for."""

    def __init__(self, capsule: Any) -> None:
        self._capsule = capsule

    def __dlpack__(self, **_: Any) -> Any:
        return self._capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        name = _get_name(self._capsule)
        if name not in _DEVICE_OFFSETS:
            raise ValueError(
                f"the capsule is named {name!r}, so it is no DLPack capsule or was already used; "
                "export the array again"
            )
        address = _get_pointer(self._capsule, name) + _DEVICE_OFFSETS[name]
        kind, ordinal = (ctypes.c_int32 * 2).from_address(address)
        return kind, ordinal
