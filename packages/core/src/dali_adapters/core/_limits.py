"""Limits that turn a hostile or broken input into a quick error."""

from dataclasses import dataclass


@dataclass(slots=True)
class Limits:
    """Process-wide limits. Assign to the attributes of `limits` to change them."""

    max_pixels: int = 2**28
    """The most pixels that `vision.decode` takes in one image; a 200-megapixel photo fits."""

    max_depth: int = 32
    """The most levels that the containers of a sample may nest."""

    max_record_bytes: int = 2**28
    """The most bytes in one sample of a shard, as stored and as unpacked."""

    max_unpacked_bytes: int = 2**35
    """The most bytes that a compressed shard or a row group may unpack to."""


limits = Limits()
