"""Index shards ahead of training, for this machine or for others."""

import argparse

from .._errors import escaped
from .._source.store.urls import shown
from .arguments import add_options
from .shards import SHARD_OPTIONS, URL_OPTIONS, open_shards


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", nargs="+", metavar="URLS", help="paths or URLs, globs, or brace patterns")
    add(
        "-o", "--output", metavar="FILE", help="a path or URL, which any machine can take as index="
    )
    add_options(parser, {"for shards": SHARD_OPTIONS, "for URLs": URL_OPTIONS})


def run(arguments: argparse.Namespace) -> int:
    records = open_shards(arguments)
    print(f"Indexed {len(records):,} samples in {len(records.shards):,} shards")
    if arguments.output:
        records.save_index(arguments.output)
        print(f"Saved the index to {escaped(shown(arguments.output))}")
    return 0
