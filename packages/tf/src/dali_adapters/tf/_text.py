"""Text as `tf.string` holds it."""

import os
from typing import Any

TEXT_TYPES = (str, bytes, bytearray, os.PathLike)


def encoded(text: Any) -> bytes:
    """UTF-8. A file name that is not valid in it gets its own bytes back."""
    text = os.fspath(text) if isinstance(text, os.PathLike) else text
    return text.encode(errors="surrogateescape") if isinstance(text, str) else bytes(text)
