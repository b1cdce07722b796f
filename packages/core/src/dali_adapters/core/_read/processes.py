"""Worker processes, for a `read` that holds the GIL."""

import os
import signal
import socket
import subprocess
import sys
import threading
from typing import Any

import numpy as np

from .channel import Channel
from .job import Chunk, Job
from .pickling import dumps_with_classes
from .shared import nameless_file
from .switches import switch_values

# A fresh interpreter, as forking a process with threads is unsafe. Unlike multiprocessing's
# spawn, it does not run the user's script again and leaves no tracker process behind.
# Imports make much that lasts and little garbage, so the collector waits until the job is there.
_BOOT = (
    "import gc, sys; gc.disable(); sys.path[:] = sys.argv[4:]; "
    f"from {__package__}.child import serve; serve()"
)
_POLL_SECONDS = 0.5
# glibc would give the memory of each chunk's samples back, and the next chunk would fault it in
# page by page. It can be made to recycle blocks up to about this size.
_RECYCLED_BYTES = 31 << 20
_DEFAULT_VARIABLES = {
    # The workers already fill the cores.
    **dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"),
    "MALLOC_MMAP_THRESHOLD_": str(_RECYCLED_BYTES),
    "MALLOC_TRIM_THRESHOLD_": str(4 * _RECYCLED_BYTES),
    # Huge pages for the heap: fewer faults in imports, and fewer TLB misses in passes over images.
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
}


class Processes:
    """A process for each thread that calls `run`."""

    def __init__(self) -> None:
        if os.name != "posix":
            raise NotImplementedError("processes=True needs Linux or macOS; use threads here")
        self._children: dict[int, _Child] = {}
        self._packed: tuple[Job, bytes, list[type]] | None = None
        self._lock = threading.Lock()
        self._stopped = False
        np.empty(_RECYCLED_BYTES, np.uint8)  # In this process, freeing one such block does that.

    def run(self, job: Job, chunk: Chunk) -> list[Any]:
        """Read `chunk` in this thread's process."""
        with self._lock:
            if self._stopped:
                raise RuntimeError("the loader was closed")
            if self._packed is None or self._packed[0] is not job:
                self._packed = job, *_pack(job)
            _, data, classes = self._packed
            if (thread := threading.get_ident()) not in self._children:
                self._children[thread] = _Child()
            child = self._children[thread]
        if child.job is not job:
            child.request(data)
            child.job, child.channel.classes = job, classes
        samples: list[Any] = child.request(chunk)
        return samples

    def stop(self) -> None:
        """End the processes. A thread that waits for one gets an error."""
        with self._lock:
            self._stopped = True
        for child in self._children.values():
            child.process.kill()
        for child in self._children.values():
            child.process.wait()

    def close(self) -> None:
        """Close the channels, once no thread uses them."""
        for child in self._children.values():
            child.channel.close()


class _Child:
    def __init__(self) -> None:
        self.job: Job | None = None
        ours, theirs = socket.socketpair()
        requests, replies = nameless_file(), nameless_file()
        self.channel = Channel(ours.detach(), requests, replies)
        descriptors = theirs.fileno(), replies, requests
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-c", _BOOT, *map(str, descriptors), *sys.path],
                stdin=subprocess.DEVNULL,
                pass_fds=descriptors,
                env={**_DEFAULT_VARIABLES, **os.environ},
                start_new_session=True,  # Ctrl-C reaches the loader alone, which then ends them.
            )

    def request(self, message: Any) -> Any:
        try:
            self.channel.send(message)
            # A process that the worker forked can keep the socket open after the worker's death.
            while not self.channel.poll(_POLL_SECONDS):
                if self.process.poll() is not None:
                    raise EOFError
            reply = self.channel.receive()
        except (EOFError, ConnectionError):
            raise RuntimeError(self._obituary()) from None
        if isinstance(reply, BaseException):
            raise reply
        return reply

    def _obituary(self) -> str:
        code = self.process.wait()
        how = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with {code}"
        return (
            f"worker process {self.process.pid} {how}. If memory ran out, lower `workers`; "
            "to debug a crash, run with processes=False"
        )


def _pack(job: Job) -> tuple[bytes, list[type]]:
    try:
        return dumps_with_classes((job, switch_values()))
    except Exception as error:
        raise TypeError(
            f"with processes=True the source and `read` must pickle, but: {error}. Open files, "
            "locks and connections inside `read`, or use threads"
        ) from error
