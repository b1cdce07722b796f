"""The base class of NVIDIA's iterators."""

from typing import Any

from nvidia.dali import Pipeline
from nvidia.dali.plugin.base_iterator import LastBatchPolicy, _DaliBaseIterator


class EpochCounter(_DaliBaseIterator):  # type: ignore[misc]
    """The bookkeeping of NVIDIA's iterators: shard sizes, padding, and what an epoch borrows."""

    def __init__(
        self,
        pipelines: list[Pipeline],
        size: int,
        reader: str | None,
        padded: bool,
        policy: str,
        prepare_first: bool,
    ) -> None:
        super().__init__(
            pipelines,
            size,
            reader,
            last_batch_padded=padded,
            last_batch_policy=LastBatchPolicy[policy],
            prepare_first_batch=prepare_first,
        )

    @staticmethod
    def steps_of(iterator: Any) -> int:
        """The length of an iterator that has the attributes of NVIDIA's."""
        return int(_DaliBaseIterator.__len__(iterator))

    @property
    def is_partial(self) -> bool:
        """Whether the policy is PARTIAL."""
        return bool(self._last_batch_policy == LastBatchPolicy.PARTIAL)

    @property
    def checkpointing(self) -> bool:
        """Whether the pipelines have checkpointing on."""
        return bool(self._enable_checkpointing)

    @property
    def overrun(self) -> int:
        """How many samples were counted beyond the epoch's size."""
        return int(self._counter - self._size)

    def take(self) -> list[Any]:
        """Each pipeline's next outputs, valid until `advance`. StopIteration ends the epoch."""
        outputs: list[Any] = self._get_outputs()
        return outputs

    def advance(self) -> None:
        """Release the outputs, launch the next run and count. StopIteration drops the step."""
        self._ever_consumed = True
        self._schedule_runs()
        self._advance_and_check_drop_last()

    def rows_in_shards(self) -> list[int]:
        """Under PARTIAL with a reader: each shard's rows from the last step's start to its end."""
        return [int(rows) for rows in self._remove_padded()[1]]

    def settle(self) -> None:
        """Count the epoch as complete, with nothing borrowed from the next."""
        self._counter = max(self._size, 0)

    def _check_batch_size(self, outputs: Any) -> None:
        """NVIDIA's refuses a short last batch."""
