"""Every use of a DALI internal, by subject. The tests in ``tests/internals`` use each one."""

from . import branches, cuda, dynamic, graphs, interception, iterator, operators, pipelines, sources

__all__ = [
    "branches",
    "cuda",
    "dynamic",
    "graphs",
    "interception",
    "iterator",
    "operators",
    "pipelines",
    "sources",
]
