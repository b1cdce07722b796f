"""The MXNet iterators and `feed_ndarray` of DALI 1.39, the last release that had them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dali_adapters.core import LastBatchPolicy
from dali_adapters.core.adapter import PipelineBatch, PipelineIterator, copy_into, get_adapter

from ._import import mx
from ._memory import address_to_write


class DALIGenericIterator(PipelineIterator, mx.io.DataIter):  # type: ignore[misc]
    """Yields a list with a `DataBatch` for each pipeline. Under PARTIAL, its `pad` counts filler.

    Args:
        pipelines: A pipeline, ours or NVIDIA's, or a list of them.
        output_map: For each output, its name and `DATA_TAG` or `LABEL_TAG`.
        size: The samples in an epoch over all pipelines; -1 runs until the source ends.
        reader_name: The reader that gives the size and the padding, in place of `size`.
        data_layout: The layout that `provide_data` states.
        fill_last_batch: The older way to choose FILL (True) or PARTIAL (False).
        auto_reset: Whether the end of an epoch calls `reset`.
        squeeze_labels: Whether a label loses a last axis of length 1.
        dynamic_shape: Ignored, as shapes may always change.
        last_batch_padded: Whether the source pads its last batch, or runs into the next epoch.
        last_batch_policy: What becomes of a last batch that the epoch does not fill.
        prepare_first_batch: Ignored, as `provide_data` needs the first batch.
    """

    DATA_TAG = "data"
    LABEL_TAG = "label"

    def __init__(
        self,
        pipelines: Any,
        output_map: Sequence[tuple[str, str]],
        size: int = -1,
        reader_name: str | None = None,
        data_layout: str = "NCHW",
        fill_last_batch: bool | None = None,
        auto_reset: str | bool | None = False,
        squeeze_labels: bool = True,
        dynamic_shape: bool = False,
        last_batch_padded: bool = False,
        last_batch_policy: Any = LastBatchPolicy.FILL,
        prepare_first_batch: bool = True,
    ) -> None:
        for entry in output_map:
            if tuple(entry[1:]) not in ((self.DATA_TAG,), (self.LABEL_TAG,)):
                raise ValueError(
                    f"output_map holds {entry!r}; give (name, DATA_TAG) or (name, LABEL_TAG) for "
                    "each output"
                )
        self._tags = dict(output_map)
        self._squeeze_labels = squeeze_labels
        super().__init__(
            get_adapter("mxnet"),
            pipelines,
            [name for name, _ in output_map],
            size=size,
            reader_name=reader_name,
            auto_reset=auto_reset,
            fill_last_batch=fill_last_batch,
            last_batch_padded=last_batch_padded,
            last_batch_policy=last_batch_policy,
            trim=False,
        )
        self.output_map = output_map  # type: ignore[assignment]
        first = self.peek()
        self.provide_data = self._described(self.DATA_TAG, first[0].data, len(first), data_layout)
        self.provide_label = self._described(self.LABEL_TAG, first[0].label, len(first), "NCHW")

    def assemble(self, batches: list[PipelineBatch]) -> list[Any]:
        """A `DataBatch` for each pipeline."""
        return [self._data_batch(*batch) for batch in batches]

    def _data_batch(self, outputs: tuple[Any, ...], pad: int) -> Any:
        arrays: dict[str, list[Any]] = {self.DATA_TAG: [], self.LABEL_TAG: []}
        for (name, tag), array in zip(self._tags.items(), outputs, strict=True):
            if not isinstance(array, mx.nd.NDArray):
                raise ValueError(
                    f'output "{name}" is no single array, as a DataBatch needs; pad it in the '
                    "pipeline, or use DALIGluonIterator"
                )
            squeezes = tag == self.LABEL_TAG and self._squeeze_labels and array.ndim > 1
            arrays[tag].append(
                array.reshape(array.shape[:-1]) if squeezes and array.shape[-1] == 1 else array
            )
        return mx.io.DataBatch(arrays[self.DATA_TAG], arrays[self.LABEL_TAG], pad=pad)

    def _described(self, tag: str, arrays: list[Any], pipelines: int, layout: str) -> list[Any]:
        names = [name for name in self._tags if self._tags[name] == tag]
        return [
            mx.io.DataDesc(name, (len(array) * pipelines, *array.shape[1:]), array.dtype, layout)
            for name, array in zip(names, arrays, strict=True)
        ]


class DALIClassificationIterator(DALIGenericIterator):
    """A `DALIGenericIterator` whose two outputs are the data and the label."""

    def __init__(
        self,
        pipelines: Any,
        size: int = -1,
        reader_name: str | None = None,
        data_name: str = "data",
        label_name: str = "softmax_label",
        data_layout: str = "NCHW",
        fill_last_batch: bool | None = None,
        auto_reset: str | bool | None = False,
        squeeze_labels: bool = True,
        dynamic_shape: bool = False,
        last_batch_padded: bool = False,
        last_batch_policy: Any = LastBatchPolicy.FILL,
        prepare_first_batch: bool = True,
    ) -> None:
        super().__init__(
            pipelines,
            [(data_name, self.DATA_TAG), (label_name, self.LABEL_TAG)],
            size,
            reader_name,
            data_layout,
            fill_last_batch,
            auto_reset,
            squeeze_labels,
            dynamic_shape,
            last_batch_padded,
            last_batch_policy,
            prepare_first_batch,
        )


class DALIGluonIterator(PipelineIterator):
    """Yields a list for each pipeline, with a value for each output.

    `output_types` has a tag for each output: `DENSE_TAG`, the default, gives one array, and
    `SPARSE_TAG` a list with an array for each sample. Under PARTIAL the last batch is cut short.
    The other arguments are those of `DALIGenericIterator`.
    """

    DENSE_TAG = "dense"
    SPARSE_TAG = "sparse"

    def __init__(
        self,
        pipelines: Any,
        size: int = -1,
        reader_name: str | None = None,
        output_types: Sequence[str] | None = None,
        auto_reset: str | bool | None = False,
        fill_last_batch: bool | None = None,
        last_batch_padded: bool = False,
        last_batch_policy: Any = LastBatchPolicy.FILL,
        prepare_first_batch: bool = True,
    ) -> None:
        if not {self.DENSE_TAG, self.SPARSE_TAG}.issuperset(output_types or ()):
            raise ValueError(f"output_types is {output_types}; use DENSE_TAG and SPARSE_TAG")
        self._tags = output_types
        super().__init__(
            get_adapter("mxnet"),
            pipelines,
            None,
            size=size,
            reader_name=reader_name,
            auto_reset=auto_reset,
            fill_last_batch=fill_last_batch,
            last_batch_padded=last_batch_padded,
            last_batch_policy=last_batch_policy,
            prepare_first_batch=prepare_first_batch,
        )

    def assemble(self, batches: list[PipelineBatch]) -> list[list[Any]]:
        """For each pipeline, each output in the form of its tag."""
        count = len(batches[0].outputs)
        tags = self._tags or [self.DENSE_TAG] * count
        if len(tags) != count:
            raise ValueError(f"there are {len(tags)} output_types for {count} outputs; tag each")
        return [list(map(self._shaped, range(count), tags, batch.outputs)) for batch in batches]

    def _shaped(self, number: int, tag: str, value: Any) -> Any:
        if tag == self.SPARSE_TAG:
            return list(value) if isinstance(value, mx.nd.NDArray) else value
        if isinstance(value, list) and any(isinstance(row, mx.nd.NDArray) for row in value):
            raise ValueError(
                f"the samples of output {number} differ in shape, but its tag is DENSE_TAG; "
                "use SPARSE_TAG, or pad them in the pipeline"
            )
        return value


def feed_ndarray(dali_tensor: Any, arr: Any, cuda_stream: Any = None) -> Any:
    """Copy a DALI tensor or a uniform TensorList into `arr`, and return `arr`.

    Shape, type and device must match. A GPU copy blocks, unless `cuda_stream` is given.
    """
    if arr.stype != "default":
        raise ValueError(f'the target has the storage type "{arr.stype}"; pass a dense array')
    copy_into(
        get_adapter("mxnet"),
        dali_tensor,
        arr,
        address=address_to_write(arr),
        shape=arr.shape,
        dtype=np.dtype(arr.dtype).name,
        cuda_stream=cuda_stream,
    )
    return arr
