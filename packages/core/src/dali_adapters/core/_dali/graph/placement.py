"""Choose the device for operators of ours, in the graph that is being defined."""

from nvidia.dali import Pipeline

from .. import availability, internals
from .trace import current_tracer


def uses_gpu(pipeline: Pipeline) -> bool:
    """Whether they go to the GPU. Starts no CUDA, as the pipeline may yet fork its workers.

    The user has not asked for that, so the Python functions that follow still get NumPy arrays.
    """
    interception = internals.interception.current_interception()
    if interception.on_cpu or internals.graphs.is_cpu_only(pipeline):
        return False
    interception.python_on_cpu = True
    return current_tracer.get() is not None or availability.has_gpu()
