"""Find the shards that the argument `urls` names."""

import os
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path

from braceexpand import braceexpand

from ..._errors import escaped
from ..store.parallel import in_parallel
from ..store.remote import REQUESTS
from ..store.store import File, Store, located
from ..store.urls import is_http, is_url, shown

Location = str | os.PathLike[str]
Urls = Location | Iterable[Location]

_MOST_SHARDS = 2_000_000
_NUMBERED = re.compile(r"(.*-)(\d{1,7})(-of-(\d{1,7})(?:\D[^/]*)?)")
# Hugging Face has put a hash of each shard's own content after its number.
_HASH = re.compile(r"(-of-\d+-)[0-9a-f]{16}(?=\.[^/]*$)")


def find_shards(urls: Urls, store: Store) -> list[File]:
    """In the order given; the matches of each glob are sorted."""
    found = [each for pattern in _patterns(urls) for each in _matches(pattern, store)]
    if not found:
        raise ValueError("urls is empty; name at least one shard")

    def look(each: File | str) -> File:
        return each if isinstance(each, File) else store.look(each)

    if any(isinstance(each, str) and is_url(each) for each in found):
        files = in_parallel(look, found, REQUESTS, "Finding shards")
    else:
        files = list(map(look, found))
    [(commonest, count)] = Counter(files).most_common(1)
    if count > 1:
        warnings.warn(
            f"the shard {commonest} is named {count} times, so an epoch repeats its samples",
            stacklevel=2,
        )
    return files


def _patterns(urls: Urls) -> Iterator[str]:
    is_one = isinstance(urls, (str, os.PathLike)) or not isinstance(urls, Iterable)
    if isinstance(urls, (set, frozenset)):
        raise TypeError("urls is a set, whose order differs between processes; pass sorted(urls)")
    for url in [urls] if is_one else urls:  # type: ignore[union-attr]
        if not isinstance(url, (str, os.PathLike)):
            raise TypeError(
                f"urls must be a path or URL, or a list of them, not a {type(url).__name__}"
            )
        pattern = os.fsdecode(url).removeprefix("file://")
        if pattern.startswith("pipe:"):
            raise ValueError(
                "a pipe: URL is a command, and none is run; pass the URL that it reads"
            )
        # It stays relative, as brackets in the current folder's name are no part of it.
        yield from [pattern] if _is_literal(pattern) else _expanded(pattern)


def _is_literal(pattern: str) -> bool:
    """Whether a local file has this very name, whatever brackets or stars are in it."""
    return not is_url(path := located(pattern)) and os.path.lexists(path)


def _expanded(pattern: str) -> list[str]:
    try:
        names = list(islice(braceexpand(pattern, escape=False), _MOST_SHARDS + 1))
    except ValueError:
        raise ValueError(f"the braces in {shown(pattern)} do not pair up") from None
    if len(names) > _MOST_SHARDS:
        raise ValueError(f"{shown(pattern)} names more than {_MOST_SHARDS:,} shards")
    return names


def _matches(pattern: str, store: Store) -> list[File | str]:
    # In a web address, "?" starts the query, and brackets may enclose the host.
    path = shown(pattern).split("/", 3)[-1] if is_http(pattern) else pattern
    if not re.search(r"[*?[]", path) or _is_literal(pattern):
        return [located(pattern)]
    if not (found := store.find(pattern)):
        raise FileNotFoundError(
            f"no file matches {shown(located(pattern))}; check the pattern, or if the store has no "
            "listings, name the shards with braces such as {000..099}"
        )
    _refuse_gaps({each.url if isinstance(each, File) else each for each in found}, pattern)
    return found


def _refuse_gaps(urls: set[str], pattern: str) -> None:
    """Names that end in ``-00003-of-00016`` show which shards a glob should have found."""
    urls = {_HASH.sub(r"\1*", url) for url in urls}
    numbered = filter(None, map(_NUMBERED.fullmatch, urls))
    for start, digits, end, total in {(m[1], len(m[2]), m[3], int(m[4])) for m in numbered}:
        first = int(f"{start}{total:0{digits}}{end}" in urls)  # Some writers count from 1.
        for number in range(first, total + first):
            url = f"{start}{number:0{digits}}{end}"
            if url not in urls and fnmatchcase(Path(url).name, Path(pattern).name):
                raise FileNotFoundError(
                    f"the shard {escaped(shown(url))} is missing, of the {total:,} that the names "
                    "speak of; restore it, or list the others if you mean to go without it"
                )
