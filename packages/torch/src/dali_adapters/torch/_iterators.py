"""NVIDIA's PyTorch iterators and `feed_ndarray`."""

from collections.abc import Sequence
from typing import Any

import torch

from dali_adapters.core import LastBatchPolicy
from dali_adapters.core.adapter import PipelineBatch, PipelineIterator, copy_into, get_adapter


class DALIGenericIterator(PipelineIterator):
    """Yields a list with a ``{name: tensor}`` dict for each pipeline.

    Args:
        pipelines: A pipeline, ours or NVIDIA's, or a list of them.
        output_map: A name for each output.
        size: The samples in an epoch over all pipelines; -1 runs until the source ends.
        reader_name: The reader that gives the size and the padding, in place of `size`.
        auto_reset: Whether the end of an epoch calls `reset`.
        fill_last_batch: The older way to choose FILL (True) or PARTIAL (False).
        dynamic_shape: Ignored, as it is by NVIDIA's.
        last_batch_padded: Whether the source pads its last batch, or runs into the next epoch.
        last_batch_policy: What becomes of a last batch that the epoch does not fill.
        prepare_first_batch: Whether the first batch is computed now.
    """

    def __init__(
        self,
        pipelines: Any,
        output_map: Sequence[str],
        size: int = -1,
        reader_name: str | None = None,
        auto_reset: str | bool | None = False,
        fill_last_batch: bool | None = None,
        dynamic_shape: bool | None = False,
        last_batch_padded: bool = False,
        last_batch_policy: Any = LastBatchPolicy.FILL,
        prepare_first_batch: bool = True,
    ) -> None:
        super().__init__(
            get_adapter("torch"),
            pipelines,
            output_map,
            size=size,
            reader_name=reader_name,
            auto_reset=auto_reset,
            fill_last_batch=fill_last_batch,
            last_batch_padded=last_batch_padded,
            last_batch_policy=last_batch_policy,
            prepare_first_batch=prepare_first_batch,
        )
        self._output_categories = set(output_map)  # As in NVIDIA's.


class DALIClassificationIterator(DALIGenericIterator):
    """A `DALIGenericIterator` whose two outputs are named ``"data"`` and ``"label"``."""

    def __init__(
        self,
        pipelines: Any,
        size: int = -1,
        reader_name: str | None = None,
        auto_reset: str | bool | None = False,
        fill_last_batch: bool | None = None,
        dynamic_shape: bool | None = False,
        last_batch_padded: bool = False,
        last_batch_policy: Any = LastBatchPolicy.FILL,
        prepare_first_batch: bool = True,
    ) -> None:
        super().__init__(
            pipelines,
            ["data", "label"],
            size,
            reader_name,
            auto_reset,
            fill_last_batch,
            dynamic_shape,
            last_batch_padded,
            last_batch_policy,
            prepare_first_batch,
        )


class DALIRaggedIterator(DALIGenericIterator):
    """A `DALIGenericIterator` with `output_types`, a tag for each output.

    `DENSE_TAG` gives one tensor, `SPARSE_LIST_TAG` a list with a tensor for each sample, and
    `SPARSE_COO_TAG` a sparse tensor whose rows are the samples, which must be one-dimensional.
    """

    DENSE_TAG = "dense"
    SPARSE_LIST_TAG = "sparse_list"
    SPARSE_COO_TAG = "sparse_coo"

    def __init__(
        self,
        pipelines: Any,
        output_map: Sequence[str],
        size: int = -1,
        reader_name: str | None = None,
        output_types: Sequence[str] | None = None,
        auto_reset: str | bool | None = False,
        fill_last_batch: bool | None = None,
        dynamic_shape: bool | None = False,
        last_batch_padded: bool = False,
        last_batch_policy: Any = LastBatchPolicy.FILL,
        prepare_first_batch: bool = True,
    ) -> None:
        self._outputs_types = output_types  # These two as in NVIDIA's.
        self._output_tags = {self.DENSE_TAG, self.SPARSE_LIST_TAG, self.SPARSE_COO_TAG}
        tags = [self.DENSE_TAG] * len(output_map) if output_types is None else list(output_types)
        if len(tags) != len(output_map) or not self._output_tags.issuperset(tags):
            raise ValueError(
                f"output_types is {tags}; give DENSE_TAG, SPARSE_LIST_TAG or SPARSE_COO_TAG for "
                f"each of the {len(output_map)} outputs"
            )
        self._tags = dict(zip(output_map, tags, strict=True))
        super().__init__(
            pipelines,
            output_map,
            size,
            reader_name,
            auto_reset,
            fill_last_batch,
            dynamic_shape,
            last_batch_padded,
            last_batch_policy,
            prepare_first_batch,
        )

    def assemble(self, batches: list[PipelineBatch]) -> list[dict[str, Any]]:
        """A dict for each pipeline, with each output in the form of its tag."""
        return [
            {name: self._shaped(name, value) for name, value in batch.items()}
            for batch in super().assemble(batches)
        ]

    def _shaped(self, name: str, value: Any) -> Any:
        tag = self._tags[name]
        if tag == self.DENSE_TAG:
            if isinstance(value, list) and any(isinstance(row, torch.Tensor) for row in value):
                raise ValueError(
                    f'the samples of output "{name}" differ in shape, but its tag is DENSE_TAG; '
                    "use SPARSE_LIST_TAG, or pad them in the pipeline"
                )
            return value
        if not isinstance(value, (list, torch.Tensor)):
            raise TypeError(f'output "{name}" is a structure; only DENSE_TAG applies to one')
        return list(value) if tag == self.SPARSE_LIST_TAG else _sparse(name, list(value))


def _sparse(name: str, rows: list[torch.Tensor]) -> torch.Tensor:
    if any(row.ndim != 1 for row in rows):
        raise ValueError(
            f'the samples of output "{name}" have {rows[0].ndim} dimensions, but SPARSE_COO_TAG '
            "needs 1; use SPARSE_LIST_TAG"
        )
    values = torch.cat(rows) if rows else torch.empty(0)
    lengths = torch.tensor([len(row) for row in rows], dtype=torch.int64)
    width = max(map(len, rows), default=0)
    indices = (torch.arange(width) < lengths[:, None]).nonzero().T.to(values.device)
    return torch.sparse_coo_tensor(indices, values, (len(rows), width), check_invariants=False)


def feed_ndarray(dali_tensor: Any, arr: torch.Tensor, cuda_stream: Any = None) -> torch.Tensor:
    """Copy a DALI tensor or a uniform TensorList into `arr`, and return `arr`.

    Shape, type and device must match. A GPU copy is queued on `cuda_stream`, by default torch's
    current stream; with -1 it blocks.
    """
    if not arr.is_contiguous():
        raise ValueError(f"the target has the strides {arr.stride()}; pass a contiguous tensor")
    if arr.device.type not in ("cpu", "cuda"):
        raise ValueError(f"the target is on {arr.device}; pass a tensor on the CPU or a CUDA GPU")
    copy_into(
        get_adapter("torch"),
        dali_tensor,
        arr,
        address=arr.data_ptr(),
        shape=arr.shape,
        dtype=str(arr.dtype).removeprefix("torch."),
        cuda_stream=cuda_stream,
    )
    return arr
