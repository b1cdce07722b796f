"""Parse a list of files: bytes to `text`, to `rows`, to a `layout` of columns, to `labels`.

Nothing here touches the file system. Which files exist is the best evidence of how a list is meant
to be read, so the caller passes that in as a function.
"""
