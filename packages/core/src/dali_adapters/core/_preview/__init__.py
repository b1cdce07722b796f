"""Draw a batch, to check it by eye."""

from .sheet import preview

__all__ = ["preview"]
