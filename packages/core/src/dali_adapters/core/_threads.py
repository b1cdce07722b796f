"""Pools of worker threads, and results that are yet to come."""

import math
import threading
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, Generic, Protocol, TypeVar

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


class Pending(Protocol[T_co]):
    """Work that has been started. A `Future` is one."""

    def result(self) -> T_co:
        """Wait for the work to end, and give its result or raise its error."""


class Deferred(Generic[T]):
    """Work that is left to the one thread that asks for its result."""

    def __init__(self, task: Callable[[], T]) -> None:
        self._task = task

    def result(self) -> T:
        """Do the work."""
        return self._task()


class Done(Generic[T]):
    """A result that needed no work."""

    def __init__(self, value: T) -> None:
        self._value = value

    def result(self) -> T:
        """The result."""
        return self._value


class _Future(Future[T]):
    """A Ctrl-C can break a `Future`'s own wait, which then raises a RuntimeError about its lock."""

    def __init__(self) -> None:
        super().__init__()
        self._running = running = threading.Lock()
        running.acquire()
        self.add_done_callback(lambda _: running.release())

    def result(self, timeout: float | None = None) -> T:
        if timeout is None:
            with self._running:
                pass
        return super().result(timeout)


class LoaderThread(threading.Thread):
    """A daemon, unlike a ThreadPoolExecutor's, so that a stuck `read` cannot block the exit."""

    def __init__(self, role: str, target: Callable[[], object]) -> None:
        super().__init__(name=f"dali-adapters-{role}", target=target, daemon=True)

    def start(self) -> None:
        try:
            super().start()
        except RuntimeError as error:
            # That is what a Ctrl-C turns into, if it comes while this waits for the thread.
            if isinstance(error.__context__, KeyboardInterrupt) and "lock" in str(error):
                raise error.__context__ from None
            raise


class Workers:
    """Up to `size` threads that take tasks in order. They start when there is work."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._threads: list[LoaderThread] = []
        self._tasks: SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = SimpleQueue()
        # From Python 3.14 a Ctrl-C can leave it held, and the same thread must still `stop` them.
        self._lock = threading.RLock()
        self._stopped = False

    def submit(self, task: Callable[[], T]) -> Future[T]:
        """Run `task` on a worker; or at once, if the size is 0."""
        future: Future[T] = _Future()
        if not self.size:
            try:
                future.set_result(task())
            except Exception as error:  # Ctrl-C is meant for the caller, and at once.
                future.set_exception(error)
            return future
        with self._lock:
            if self._stopped:
                future.cancel()
                return future
            self._tasks.put((future, task))
            if len(self._threads) < self.size:
                self._threads.append(LoaderThread("worker", self._work))
                self._threads[-1].start()
        return future

    def stop(self) -> list[LoaderThread]:
        """Cancel the tasks that have not started. Gives the threads, for the caller to join."""
        with self._lock:
            self._stopped = True
            for _ in self._threads:
                self._tasks.put(None)
            # A Ctrl-C may have come between making a thread and starting it.
            return [thread for thread in self._threads if thread.is_alive()]

    def _work(self) -> None:
        while job := self._tasks.get():
            self._run(*job)
            del job  # An idle worker must not keep a batch alive.

    def _run(self, future: Future[T], task: Callable[[], T]) -> None:
        if self._stopped:
            future.cancel()
            return
        try:
            future.set_result(task())
        except BaseException as error:
            future.set_exception(error)


def chunks(count: int, workers: int, most: int) -> list[range]:
    """Cut `count` rows into like runs of at most `most`, enough of them to occupy all workers."""
    runs = max(math.ceil(count / most), workers, 1)
    size = max(math.ceil(count / runs), 1)
    return [range(start, min(start + size, count)) for start in range(0, count, size)]
