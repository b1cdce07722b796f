"""The program of a worker process."""

import gc
import os
import pickle
import sys
import threading
import time
from typing import Any

import cloudpickle

from .._arrays.registry import imported_adapters
from .._errors import path_in, traceback_text, with_traceback_text
from .._keys import derive_key
from .channel import Channel
from .deferral import Deferral
from .job import Chunk, Failure, Job
from .pickling import loads_with_classes
from .randomness import GlobalGenerators
from .seeding import Seeder
from .switches import follow_switches, switch_values


def serve() -> None:
    """Answer the loader until it goes: first comes a pickled job, then chunks to read."""
    channel = Channel(*map(int, sys.argv[1:4]))
    threading.Thread(target=_end_with, args=[os.getppid()], daemon=True).start()
    job = Job(source=None, read=None, seed=0)
    seeder = Seeder()
    sys.meta_path[:0] = seeder, Deferral()
    switches = switch_values()
    while True:
        try:
            request, samples = channel.receive(), None
            if isinstance(request, Chunk):
                samples = _read(job, request, seeder)
                seeder.end()
            else:
                (job, wanted), channel.classes = loads_with_classes(request)
                follow_switches(switches, wanted)
                switches = wanted
                if not gc.isenabled():
                    gc.freeze()
                    gc.enable()
            sys.stdout.flush()  # The process ends by a kill, which would lose what `read` printed.
            channel.send(samples)
        except (EOFError, ConnectionError):
            return
        except Exception as error:
            channel.send(_Portable(error))


def _read(job: Job, chunk: Chunk, seeder: Seeder) -> list[Any]:
    def seed_generators(position: int) -> None:
        seeder.begin(derive_key(job.seed, chunk.epoch, "read", position))

    if job.reads_batches:
        # What one call draws would depend on the chunk, and so on the batch size and the workers.
        generators, frameworks = GlobalGenerators(), imported_adapters()
        together = job.look_up_together(chunk)
        job.reads_batches = not generators.drawn() and frameworks == imported_adapters()
        chunk = together if job.reads_batches else chunk
    return [
        Failure(_Portable(sample.error), path_in(sample.item))
        if type(sample) is Failure
        else sample
        for sample in job.run(chunk, seed_generators)
    ]


class _Portable(Exception):
    """Unpickles as the error, with its traceback as the cause; or as a RuntimeError about it."""

    def __init__(self, error: Exception) -> None:
        self._traceback = traceback_text(error)
        try:
            pickle.loads(cloudpickle.dumps(error))
        except Exception:
            error = RuntimeError(f"{type(error).__name__}: {error}")
        self._error = error

    def __reduce__(self) -> Any:
        return with_traceback_text, (self._error, self._traceback)


def _end_with(parent: int) -> None:
    """Leave when the loader's process was killed, even from inside a `read` that is stuck."""
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)
