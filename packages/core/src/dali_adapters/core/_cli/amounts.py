"""The types of arguments that are numbers."""

import argparse
import re

_UNITS = " KMGT"


def positive(text: str) -> int:
    """The type of an argument that counts something."""
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a whole number of 1 or more, not {text!r}")
    return int(text)


def byte_count(text: str) -> int:
    """The type of an argument that limits a size."""
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?) ?([KMGT]?)B?", text.upper())):
        raise argparse.ArgumentTypeError(f"must be bytes, or such as 500MB or 1.5TB, not {text!r}")
    return int(float(match[1]) * 1000 ** _UNITS.index(match[2] or " "))
