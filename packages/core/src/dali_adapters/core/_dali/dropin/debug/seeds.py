"""The seeds that a pipeline deals to its operators."""

from functools import lru_cache

_COUNT = 1024
_MASK = 0xFFFFFFFF


@lru_cache(maxsize=8)
def operator_seeds(pipeline_seed: int) -> tuple[int, ...]:
    """The seeds in the order that they are dealt: what C++'s ``std::seed_seq`` generates."""
    words = [0x8B8B8B8B] * _COUNT
    near = (_COUNT - 11) // 2
    far = near + 11
    for k in range(_COUNT):
        p, q = (k + near) % _COUNT, (k + far) % _COUNT
        first = 1664525 * _fold(words[k] ^ words[p] ^ words[k - 1]) & _MASK
        second = (first + {0: 1, 1: 1 + pipeline_seed}.get(k, k)) & _MASK
        words[p], words[q] = (words[p] + first) & _MASK, (words[q] + second) & _MASK
        words[k] = second
    for k in range(_COUNT):
        p, q = (k + near) % _COUNT, (k + far) % _COUNT
        first = 1566083941 * _fold((words[k] + words[p] + words[k - 1]) & _MASK) & _MASK
        second = (first - k) & _MASK
        words[p], words[q], words[k] = words[p] ^ first, words[q] ^ second, second
    return tuple(words)


def _fold(word: int) -> int:
    return word ^ (word >> 27)
