"""The one error that parsing a list raises."""


class ListError(ValueError):
    """A list cannot be read, or could be read in more than one way."""
