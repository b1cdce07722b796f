"""What becomes of an epoch's last batch."""

from enum import Enum
from typing import Any, TypeGuard


class LastBatchPolicy(Enum):
    """What an iterator does when an epoch does not fill its last batch. DALI's own works too."""

    FILL = 0
    """Fill it with the pipeline's next samples, or with its padding."""

    DROP = 1
    """Leave it out."""

    PARTIAL = 2
    """Cut it to the samples that belong to the epoch."""

    def __eq__(self, other: object) -> bool:
        return _is_policy(other) and other.name == self.name

    __hash__ = Enum.__hash__


def _is_policy(value: object) -> TypeGuard[Enum]:
    return isinstance(value, Enum) and type(value).__name__ == LastBatchPolicy.__name__


def resolve_policy(policy: Any, fill_last_batch: bool | None) -> LastBatchPolicy:
    """Our policy for ours or DALI's. The older `fill_last_batch` wins, as it does in DALI."""
    if fill_last_batch is not None:
        return LastBatchPolicy.FILL if fill_last_batch else LastBatchPolicy.PARTIAL
    if not _is_policy(policy):
        raise ValueError(
            f"last_batch_policy is {policy!r}; pass LastBatchPolicy.FILL, .DROP or .PARTIAL"
        )
    return LastBatchPolicy[policy.name]
