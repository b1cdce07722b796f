"""The framework-neutral part of `feed_ndarray`."""

from collections.abc import Sequence
from typing import Any

from ...._arrays.adapter import Adapter
from ...._arrays.streams import stream_handle


def copy_into(
    adapter: Adapter,
    source: Any,
    target: Any,
    *,
    address: int,
    shape: Sequence[int],
    dtype: str,
    cuda_stream: Any = None,
) -> None:
    """Copy a DALI tensor or a uniform TensorList into `target`, an array of `adapter`.

    The caller vouches that `target` is dense and writable, and gives its `address`, its `shape`
    and the NumPy name of its `dtype`. Shape, type and device must match those of `source`.
    A GPU copy is queued on `cuda_stream`, by default the framework's current stream. With -1, or
    if the framework exposes no stream, it blocks.
    """
    from ... import internals
    from . import handoff

    gpu = adapter.gpu_of(target)
    found = (*handoff.describe_tensor(source), _place(internals.cuda.gpu_of(source)))
    wanted = (tuple(shape), dtype, _place(gpu))
    for what, theirs, ours in zip(("shape", "type", "device"), found, wanted, strict=True):
        if theirs != ours:
            raise ValueError(
                f"the DALI tensor has the {what} {theirs}, but the target has {ours}; "
                "allocate the target to match"
            )
    stream = None
    if gpu is not None:
        current = adapter.current_stream(gpu)
        stream = current if cuda_stream is None else stream_handle(cuda_stream)
        if stream is None and current is not None:
            # Work that is queued there may still use the target's memory.
            internals.cuda.wait_for_stream(current, gpu)
    if 0 not in wanted[0]:
        handoff.copy_out(source, address, stream)


def _place(gpu: int | None) -> str:
    return "cpu" if gpu is None else f"cuda:{gpu}"
