"""Where a loader's time goes."""

import threading
from dataclasses import dataclass

_ADVICE = {
    "read": "raise `workers`; if `read` holds the GIL, set processes=True",
    "collate": "raise `batch_size`, or pass arrays as columns(...)",
    "graph": 'raise `workers` if CPUs are idle, or run on a GPU with device="cuda"',
    "handoff": "this converts and uploads; make the fields smaller, or `pad` the ragged ones",
    "after": "`after` runs on the training thread; move its work into `read` or `graph`",
}
_NOTICEABLE_WAIT = 0.05


@dataclass(frozen=True)
class Stats:
    """What a loader has done since it was made. Prints as a table."""

    samples: int
    """Samples delivered by this rank, without filler."""

    seconds: float
    """Time spent inside epochs, the training steps included."""

    waited: float
    """The part of `seconds` that the training loop spent waiting for a batch."""

    stages: dict[str, float]
    """Seconds of work in each stage, summed over the threads that did it."""

    @property
    def samples_per_second(self) -> float:
        """The rate at which the training loop took samples."""
        return self.samples / self.seconds if self.seconds else 0.0

    @property
    def wait_share(self) -> float:
        """The share of the time, from 0 to 1, that the training loop waited."""
        return self.waited / self.seconds if self.seconds else 0.0

    @property
    def bottleneck(self) -> str | None:
        """The stage with the most work, or None if the loop hardly waits."""
        if self.wait_share < _NOTICEABLE_WAIT:
            return None
        return max(self.stages, key=self.stages.__getitem__)

    def __str__(self) -> str:
        if not self.samples:
            return "No batch has been delivered yet."
        total = sum(self.stages.values()) or 1.0
        rows = [
            f"{stage:<8}{seconds:>9.2f}{1e3 * seconds / self.samples:>11.3f}{seconds / total:>7.0%}"
            for stage, seconds in self.stages.items()
        ]
        stage = self.bottleneck
        verdict = f"{stage}; {_ADVICE[stage]}" if stage else "the training step, not the loader"
        return "\n".join(
            [
                f"{self.samples:,} samples at {self.samples_per_second:,.0f} a second; "
                f"the loop waited {self.wait_share:.1%} of the time",
                f"{'stage':<8}{'seconds':>9}{'ms/sample':>11}{'share':>7}",
                *rows,
                f"Bottleneck: {verdict}.",
            ]
        )


class Timers:
    """The running totals behind `Stats`. Any thread may add to them."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._stages = dict.fromkeys(_ADVICE, 0.0)
        self.samples = 0
        self.seconds = 0.0
        self.waited = 0.0
        self.serial = 0.0
        """The part of reading that one thread did alone, as the source is not thread-safe."""

    def add(self, stage: str, seconds: float) -> None:
        """Count work that `stage` has done."""
        with self._lock:
            self._stages[stage] += seconds

    def count(self, samples: int, waited: float) -> None:
        """Count a delivered batch, and how long the caller waited for it."""
        self.samples += samples
        self.waited += waited
        self.seconds += waited

    def background(self) -> float:
        """The work so far in the stages that can run ahead."""
        stages = self._stages
        return stages["read"] + stages["collate"] + stages["graph"]

    def snapshot(self) -> Stats:
        """The totals so far."""
        return Stats(self.samples, self.seconds, self.waited, dict(self._stages))
