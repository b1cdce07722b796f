"""A source that keeps the samples of another on a local disk.

`source` gives each sample a key, `codec` makes it a record, and `store` keeps that: in one file
of `records`, with an `index` of where each lies.
"""
