"""Count an epoch's bad samples against `max_errors`."""

import logging

from .._errors import Skipped, sample_error, summary, traceback_text, with_traceback_text
from .assembly import Ready

logger = logging.getLogger("dali_adapters")

# When this many samples fail before any works, the fault is in the program and not in the data.
_MOST_FAILURES_IN_A_ROW = 1000


class ErrorBudget:
    """The bad samples of one epoch, counted as their batches are delivered."""

    def __init__(self, max_errors: int, *, from_start: bool, quiet: bool = False) -> None:
        self.skipped: list[Skipped] = []
        self._max_errors = max_errors
        self._from_start = from_start
        self._quiet = quiet
        self._any_good = False

    def admit(self, ready: Ready) -> bool:
        """Whether the step has a batch. Lists its bad samples; raises if they are too many."""
        for bad in ready.skipped:
            if len(self.skipped) == self._max_errors:
                raise sample_error(bad, self._remedy(ready))
            with_traceback_text(bad.error, traceback_text(bad.error))
            self.skipped.append(bad)
            if not self._quiet:
                logger.warning("skipped: %s", summary(bad))
        if ready.batch is not None:
            self._any_good = True
        elif not self._any_good:
            self._refuse_if_all_failed(ready)
        return ready.batch is not None

    def _refuse_if_all_failed(self, ready: Ready) -> None:
        # The rest of a resumed epoch may be short, and happen to be bad.
        whole_epoch = ready.step.share.last and self._from_start
        if whole_epoch or len(self.skipped) >= _MOST_FAILURES_IN_A_ROW:
            remedy = (
                f"All {len(self.skipped)} samples so far have failed, so none is skipped: look for "
                "the fault in the code, or in what they have in common."
            )
            raise sample_error(self.skipped[0], remedy)

    def _remedy(self, ready: Ready) -> str:
        all_failed = not self._any_good and 1 < len(ready.skipped) == ready.step.share.count
        if all_failed and not self._max_errors:
            return (
                f"All {len(ready.skipped)} samples of the first batch have failed, so look for the "
                "fault in the code, or in what they have in common. Code that must stay on one "
                "thread, as with sqlite3, needs workers=0; max_errors=n skips up to n bad samples."
            )
        if not self._max_errors:
            return "Mend or remove the sample, or pass max_errors=n to skip up to n in an epoch."
        return (
            f"That is more bad samples in one epoch than max_errors={self._max_errors} allows; "
            "loader.skipped lists the others."
        )
