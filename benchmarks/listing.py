"""How the time and the memory of listing files grow with their number.

Run ``python -m benchmarks.listing``. It fails if ten times the entries cost over fifteen times as
much. The larger folder holds a million hard links, made in the temporary directory.
"""

import argparse
import os
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Sized
from functools import partial
from pathlib import Path
from typing import NamedTuple

from dali_adapters.core import file_list, image_folder

FILES_PER_CLASS = 1000
MOST_GROWTH = 15


class Cost(NamedTuple):
    seconds: float
    peak_mib: float
    kept_mib: float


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


def measure(listing: Callable[[], Sized], count: int) -> Cost:
    """The least CPU time of three runs, and the memory of a fourth, since tracing is slow."""
    times = []
    for _ in range(3):
        start = time.process_time()
        listing()
        times.append(time.process_time() - start)
    tracemalloc.start()
    source = listing()
    kept, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    if len(source) != count:
        raise RuntimeError(f"listed {len(source)} of {count} entries")
    return Cost(min(times), peak / 2**20, kept / 2**20)


def measure_all(count: int) -> dict[str, Cost]:
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        make_data(root, count)
        listings = {
            "image_folder": partial(image_folder, root),
            "file_list, DALI": partial(file_list, root / "list.txt"),
            "file_list, CSV": partial(file_list, root / "list.csv"),
        }
        return {name: measure(listing, count) for name, listing in listings.items()}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--entries", type=int, default=10**6, help="the larger of the two sizes")
    large = parser.parse_args().entries
    small = large // 10
    few, many = measure_all(small), measure_all(large)

    print(f"{'':<16}{'entries':>10}{'CPU s':>10}{'peak MiB':>10}{'kept MiB':>10}")
    worst = 0.0
    for name in few:
        growth = [after / before for before, after in zip(few[name], many[name], strict=True)]
        worst = max(worst, *growth)
        rows = [(name, f"{small:,}", few[name]), ("", f"{large:,}", many[name])]
        for title, entries, values in [*rows, ("", "growth", Cost(*growth))]:
            print(f"{title:<16}{entries:>10}" + "".join(f"{value:>10.2f}" for value in values))
    return int(worst > MOST_GROWTH)


if __name__ == "__main__":
    sys.exit(main())
