"""What `Blocks` fetches, and what it costs to open many shards.

Run ``python -m benchmarks.records``. It fails if a figure is beyond its bound.
"""

import argparse
import io
import json
import os
import struct
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np

from dali_adapters.core import Blocks, Loader, tar_shards, tfrecords

from .server import Server

SAMPLES, SHARDS = 12_800, 10
BLOCKS = Blocks(size=32, lanes=64)
SHAPES = [(1, 64), (2, 32), (8, 8), (3, 16), (7, 8)]
"""Ranks, and the batch size of each."""

MOST_BYTES, MOST_REQUESTS = 1.1, 1.2
MANY_SHARDS, EACH = 10_000, 1000
MOST_SECONDS, MOST_MIB, MOST_FILES = 5, 300, 32

_OPEN = """
import json, resource, sys, time
resource.setrlimit(resource.RLIMIT_NOFILE, (int(sys.argv[2]),) * 2)
began = time.perf_counter()
from dali_adapters.core import tfrecords
peak = lambda: int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) / 1024
source = tfrecords(sys.argv[1] + "/*.tfrecord", bytes, cache=sys.argv[1] + "/cache")
opened = len(source), time.perf_counter() - began, peak()
for index in range(0, len(source), len(source) // len(source.shards)):
    source[index]
print(json.dumps([*opened, peak()]))
"""


def write_tars(folder: Path) -> None:
    rng = np.random.default_rng(0)
    for shard, numbers in enumerate(np.array_split(np.arange(SAMPLES), SHARDS)):
        with tarfile.open(folder / f"{shard}.tar", "w") as archive:
            for number in numbers:
                member = tarfile.TarInfo(f"{number}.bin")
                member.size = int(rng.integers(2000, 20_000))
                archive.addfile(member, io.BytesIO(bytes(member.size)))


def epoch(source: Any, world: int, batch_size: int, position: int = 0) -> list[int]:
    """The samples that all ranks deliver from `position` on."""
    keys = []
    for rank in range(world):
        with Loader(source, batch_size=batch_size, shuffle=BLOCKS, shard=(rank, world)) as loader:
            loader.load_state_dict({**loader.state_dict(), "position": position})
            keys += [int(key) for batch in loader for key in batch["key"]]
    if len(set(keys)) != len(keys) or len(keys) != SAMPLES - position:
        raise RuntimeError(f"{len(set(keys))} distinct samples of {len(keys)} were delivered")
    return keys


def blocks_in(ranges: list[tuple[str, int, int]], folder: Path) -> set[int]:
    """The blocks that have a sample in these ranges."""
    found = set()
    for path in folder.glob("*.tar"):
        with tarfile.open(path) as archive:
            spans = [(start, start + size) for name, start, size in ranges if name == path.name]
            for member in archive:
                if any(start <= member.offset < end for start, end in spans):
                    found.add(int(Path(member.name).stem) // BLOCKS.size)
    return found


def measure_fetching(folder: Path) -> bool:
    write_tars(folder)
    size = sum(path.stat().st_size for path in folder.iterdir())
    server, is_within = Server(folder), True
    source = tar_shards(f"{server.url}/{{0..{SHARDS - 1}}}.tar", cache=folder / "cache")
    server.take_ranges()
    print(
        "| Ranks x batch | Bytes fetched ÷ the shards' | Requests ÷ blocks |\n| --- | ---: | ---: |"
    )
    for world, batch_size in SHAPES:
        epoch(source, world, batch_size)
        ranges = server.take_ranges()
        fetched, requests = sum(n for _, _, n in ranges) / size, len(ranges) * BLOCKS.size / SAMPLES
        print(f"| {world} x {batch_size} | {fetched:.3f} | {requests:.2f} |", flush=True)
        divides = BLOCKS.lanes % (world * batch_size) == 0
        is_within &= fetched <= MOST_BYTES and (requests <= MOST_REQUESTS or not divides)

    needed = {key // BLOCKS.size for key in epoch(source, 4, 16, position=SAMPLES // 2)}
    ranges = server.take_ranges()
    finished = len(blocks_in(ranges, folder) - needed)
    print(
        f"\nResumed half way on 4 x 16: {sum(n for _, _, n in ranges) / size:.3f} of the bytes, "
        f"and {finished} of the {SAMPLES // BLOCKS.size - len(needed)} finished blocks"
    )
    return is_within and not finished


def _masked_crc(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


def write_many_shards(folder: Path) -> None:
    """They are links to one file, and are indexed here."""
    length = struct.pack("<Q", len(data := b"a record"))
    (first := folder / "0.tfrecord").write_bytes(
        (length + _masked_crc(length) + data + _masked_crc(data)) * EACH
    )
    for shard in range(1, MANY_SHARDS):
        os.link(first, folder / f"{shard}.tfrecord")
    tfrecords(folder / "*.tfrecord", cache=folder / "cache")


def measure_opening(folder: Path) -> bool:
    command = [sys.executable, "-c", _OPEN, str(folder), str(MOST_FILES)]
    count, seconds, opened, used = json.loads(subprocess.check_output(command))
    print(
        f"Importing, and opening {count:,} samples in {MANY_SHARDS:,} shards with {MOST_FILES} "
        f"files allowed: {seconds:.2f} s, {opened:.0f} MiB; "
        f"after a read of each shard, {used:.0f} MiB"
    )
    return bool(seconds < MOST_SECONDS and used < MOST_MIB)


def main() -> int:
    argparse.ArgumentParser(description=__doc__).parse_args()
    with tempfile.TemporaryDirectory() as few, tempfile.TemporaryDirectory() as many:
        write_many_shards(Path(many))
        return int(not all([measure_fetching(Path(few)), measure_opening(Path(many))]))


if __name__ == "__main__":
    sys.exit(main())
