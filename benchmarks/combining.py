"""What splitting, mixing and bucketing cost, up to a billion samples.

Run ``python -m benchmarks.combining``. It fails if a billion samples start later or take more
memory than twice a million's, or if ten million lengths take 5 s to plan or waste 10% on padding.
"""

import statistics
import sys
import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from dali_adapters.core import Loader, buckets, columns, mix, split

ROUNDS = 5
MOST_GROWTH = 2
LENGTHS, MAX_TOKENS = 10**7, 16_384
MOST_SECONDS, MOST_PADDING = 5, 0.1


def median_seconds(work: Callable[[], object], rounds: int = ROUNDS) -> float:
    times = []
    for _ in range(rounds):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def peak_mib(work: Callable[[], object]) -> float:
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 2**20


def resume_a_mix_of_a_split(count: int) -> None:
    """From nothing to the first batch, in the middle of a late epoch."""
    train, _ = split(range(count), [0.99, 0.01])
    source = mix([train, range(count // 10)], [0.7, 0.3])
    with Loader(source, batch_size=256, shuffle=True, device="cpu") as loader:
        loader.load_state_dict({**loader.state_dict(), "epoch": 90, "position": count // 2})
        next(iter(loader))


def starts_at_once() -> bool:
    print("| Samples | First batch, ms | Peak, MiB |\n| ---: | ---: | ---: |")
    costs = []
    for count in 10**6, 10**9:
        work = partial(resume_a_mix_of_a_split, count)
        costs.append((median_seconds(work, 4 * ROUNDS + 1), peak_mib(work)))
        print(f"| {count:,} | {1000 * costs[-1][0]:.1f} | {costs[-1][1]:.2f} |")
    return all(large <= MOST_GROWTH * small for small, large in zip(*costs, strict=True))


def plan(lengths: Any) -> None:
    """Make the buckets, and list every batch of an epoch."""
    for _ in buckets(lengths, max_tokens=MAX_TOKENS)(0):
        pass


def buckets_are_quick_and_tight() -> bool:
    print("\n| Lengths | Seconds | Padding | Budget used |\n| --- | ---: | ---: | ---: |")
    reals = np.random.default_rng(0).lognormal(5, 1, LENGTHS).clip(1, MAX_TOKENS)
    integers, passed = reals.astype(np.int64), True
    for lengths in integers[:10_000], integers, reals:
        seconds = median_seconds(partial(plan, lengths), 3)
        batches = buckets(lengths, max_tokens=MAX_TOKENS)(0)
        padding = 1 - lengths.sum() / sum(len(batch) * lengths[batch].max() for batch in batches)
        used = lengths.sum() / (len(batches) * MAX_TOKENS)
        print(f"| {len(lengths):,} {lengths.dtype} | {seconds:.2f} | {padding:.1%} | {used:.1%} |")
        passed &= seconds < MOST_SECONDS and padding < MOST_PADDING
    return passed


def epoch_of(loader: Loader) -> None:
    for _ in loader:
        pass


def compare_gathers() -> None:
    """The same rows of images and labels, through each combination."""
    images, labels = np.ones((102_400, 32, 32, 3), np.uint8), np.arange(102_400)
    whole, *halves = (
        columns({"image": images[cut], "label": labels[cut]})
        for cut in (np.s_[:], np.s_[:51_200], np.s_[51_200:])
    )
    sources = {
        "columns": whole,
        "split": split(whole, [1])[0],
        "concat": halves[0] + halves[1],
        "mix": mix(halves, [1, 1]),
    }
    loaders = {
        name: Loader(source, batch_size=256, shuffle=True, device="cpu")
        for name, source in sources.items()
    }
    rounds = [
        {name: median_seconds(partial(epoch_of, loader), 1) for name, loader in loaders.items()}
        for _ in range(ROUNDS)
    ]
    print("\n| Source | Samples/s | ÷ columns |\n| --- | ---: | ---: |")
    for name in loaders:
        rate = len(whole) / statistics.median(seconds[name] for seconds in rounds)
        ratio = statistics.median(seconds["columns"] / seconds[name] for seconds in rounds)
        print(f"| {name} | {rate:,.0f} | {ratio:.2f} |")


def main() -> int:
    passed = [starts_at_once(), buckets_are_quick_and_tight()]
    compare_gathers()
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
