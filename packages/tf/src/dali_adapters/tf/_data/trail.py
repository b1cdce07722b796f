"""A loader's state after each batch, kept while that batch waits in tf.data's buffers."""

from collections import deque
from typing import Any
from weakref import WeakValueDictionary

State = dict[str, Any]


class Trail:
    """A dataset's threads record, and the thread that trains catches up."""

    def __init__(self, start: State) -> None:
        self.delivered = 0
        self._reached = start
        self._ahead: deque[tuple[int, State]] = deque()

    def record(self, state: State, *, batches: int) -> None:
        """Note the loader's `state`, now that it has delivered so many more `batches`."""
        self.delivered += batches
        self._ahead.append((self.delivered, state))

    def after(self, steps: int) -> State:
        """The state after the first `steps` batches. `steps` never decreases."""
        while self._ahead and self._ahead[0][0] <= steps:
            _, state = self._ahead.popleft()
            epoch, next_epoch = self._reached["epoch"], (self._reached["epoch"] + 1, 0)
            if state["epoch"] != epoch and (state["epoch"], state["position"]) != next_epoch:
                raise RuntimeError(
                    f"the loader went from epoch {epoch} to {state['epoch']} while a model was "
                    "training on it, so its position is lost; give other loops their own loader"
                )
            self._reached = state
        return self._reached


trails: WeakValueDictionary[Any, Trail] = WeakValueDictionary()
"""For each loader that a callback follows, the trail that its next passes record on."""
