"""Sources of image files: a folder of them, or a list."""

from .labelled import Files, Runs

__all__ = ["Files", "Runs"]  # Pickles look for them here.
