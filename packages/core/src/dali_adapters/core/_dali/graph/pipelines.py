"""Run tasks on the calling threads, and keep the DALI operators that do so for the next chunk."""

import threading
import traceback
from collections.abc import Callable, Mapping
from typing import Any

from ..._errors import GraphFailure
from . import forks
from .codecs import codecs_for
from .inline import Inline
from .program import Span, Task


class Pipelines:
    """Runs tasks for any number of threads, each on operators that no other is using."""

    def __init__(self) -> None:
        self._idle: list[tuple[Task, Inline]] = []
        self._busy = 0
        self._closed = False
        self._changed = threading.Condition()

    def run_inline(
        self, task: Task, inputs: Mapping[str, Any], span: Span, use: Callable[[Inline], None]
    ) -> None:
        """Let `use` evaluate the task's nodes. Raises `GraphFailure` if the data made that fail."""
        inline = self._take(task)
        try:
            inline = inline or _inline(task)
            try:
                for name, data in task.inputs(inputs, span).items():
                    inline.feed(name, data)
                use(inline)
                inline.forget()
            except Exception as error:
                # DALI promises nothing of its objects after an error, so nothing may keep them.
                inline = None
                traceback.clear_frames(error.__traceback__)
                raise GraphFailure(error) from None
        finally:
            with self._changed:
                self._idle += [(task, inline)] if inline else []
                self._busy -= 1
                del inline
                self._changed.notify_all()

    def drop_idle(self) -> None:
        """End the operators that are not running."""
        with self._changed:
            idle, self._idle = self._idle, []
        idle.clear()

    def close(self) -> None:
        """End all operators. Waits for running ones, which would abort an exiting interpreter."""
        with self._changed:
            self._closed = True
            self._changed.wait_for(lambda: not self._busy)
        self.drop_idle()

    def _take(self, task: Task) -> Inline | None:
        with self._changed:
            if self._closed:
                raise RuntimeError("the loader was closed")
            self._busy += 1
            found = [number for number, idle in enumerate(self._idle) if idle[0] is task]
            return self._idle.pop(found[-1])[1] if found else None


def _inline(task: Task) -> Inline:
    with codecs_for(None):
        inline = Inline(task.program.definition, task.program.operators)
    forks.register(inline)
    return inline
