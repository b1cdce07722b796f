"""How the time and the memory of listing files grow with their number.

Run ``python -m benchmarks.listing``. It fails if ten times the entries cost over fifteen times as
much. A list's peak is also given as a multiple of its file's size. The larger folder holds a
million hard links, made in the temporary directory.
"""

import argparse
import os
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Sized
from pathlib import Path
from typing import NamedTuple

from dali_adapters.core import file_list, image_folder

FILES_PER_CLASS = 1000
MOST_GROWTH = 15


class Cost(NamedTuple):
    seconds: float
    peak_mib: float
    kept_mib: float
    peak_per_byte: float | None
    """The peak as a multiple of the size of the list, if there is one."""


def make_data(root: Path, count: int) -> None:
    """A folder of `count` empty files, and a list of them in each of two forms."""
    with (root / "list.txt").open("w") as dali, (root / "list.csv").open("w") as table:
        table.write("path,label\n")
        for index in range(count):
            label, position = divmod(index, FILES_PER_CLASS)
            name = f"class_{label:04}/image_{index:08}.jpg"
            if position == 0:
                first = root / name
                first.parent.mkdir()
                first.touch()
            else:
                os.link(first, root / name)
            dali.write(f"{name} {label}\n")
            table.write(f"{name},class_{label:04}\n")


def measure(listing: Callable[[Path], Sized], path: Path, count: int) -> Cost:
    """The least CPU time of three runs, and the memory of a fourth, since tracing is slow."""
    times = []
    for _ in range(3):
        start = time.process_time()
        listing(path)
        times.append(time.process_time() - start)
    tracemalloc.start()
    source = listing(path)
    kept, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    if len(source) != count:
        raise RuntimeError(f"listed {len(source)} of {count} entries")
    multiple = peak / path.stat().st_size if path.is_file() else None
    return Cost(min(times), peak / 2**20, kept / 2**20, multiple)


def measure_all(count: int) -> dict[str, Cost]:
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        make_data(root, count)
        listings: dict[str, tuple[Callable[[Path], Sized], Path]] = {
            "image_folder": (image_folder, root),
            "file_list, DALI": (file_list, root / "list.txt"),
            "file_list, CSV": (file_list, root / "list.csv"),
        }
        return {name: measure(*listing, count) for name, listing in listings.items()}


def print_row(title: str, *cells: str | float | None) -> None:
    texts = [f"{cell:.2f}" if isinstance(cell, float) else cell or "" for cell in cells]
    print((f"{title:<16}" + "".join(f"{text:>13}" for text in texts)).rstrip())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--entries", type=int, default=10**6, help="the larger of the two sizes")
    large = parser.parse_args().entries
    small = large // 10
    few, many = measure_all(small), measure_all(large)

    print_row("", "entries", "CPU s", "peak MiB", "kept MiB", "peak ÷ file")
    worst = 0.0
    for name in few:
        pairs = zip(few[name][:3], many[name][:3], strict=True)
        growth = [after / before for before, after in pairs]
        worst = max(worst, *growth)
        print_row(name, f"{small:,}", *few[name])
        print_row("", f"{large:,}", *many[name])
        print_row("", "growth", *growth)
    return int(worst > MOST_GROWTH)


if __name__ == "__main__":
    sys.exit(main())
