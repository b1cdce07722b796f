"""Put into words how full a cache is, and how large it will become."""

from collections.abc import Callable, Sequence
from statistics import fmean

from tqdm import tqdm

from .store import Store


def summary(
    store: Store, count: int, probed: Sequence[int], trial_sizes: Callable[[], list[int]]
) -> str:
    """`probed` has the size in `store` of some of the `count` samples, or 0 for one it lacks."""
    sizes = list(filter(None, probed))
    about = "about " if len(probed) < count and sizes else ""
    facts = f", {about}{100 * len(sizes) // max(len(probed), 1)}% kept in {str(store.folder)!r}"
    facts += f", {in_bytes(store.size())}"
    if sizes := sizes or trial_sizes():
        whole = fmean(sizes) * count
        facts += f" of about {in_bytes(whole)}"
        if whole > (limit := store.limit()):
            facts += f" but limited to {in_bytes(limit)}"
    return facts


def in_bytes(size: float) -> str:
    """A size for people, such as ``"1.25 GB"``."""
    text = tqdm.format_sizeof(size) if size >= 1000 else f"{size:.0f}"
    return f"{text[:-1]} {text[-1]}B" if text[-1].isalpha() else f"{text} B"
