"""The loader for MXNet."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from numpy.typing import DTypeLike

from dali_adapters.core.adapter import Adapter, BaseLoader, get_adapter

from ._data_iter import DataIter


@dataclass(frozen=True, eq=False, repr=False)
class Loader(BaseLoader):
    """Batches of `NDArray` for Gluon, in exact and resumable epochs.

    Only a key-value store knows MXNet's ranks, so pass ``shard=(store.rank, store.num_workers)``.
    """

    def adapter(self) -> Adapter:
        """MXNet's adapter."""
        return get_adapter("mxnet")

    def data_iter(
        self,
        data: str | Mapping[str, str] | None = None,
        label: str | Mapping[str, str] | None = None,
        *,
        dtype: DTypeLike | None = "float32",
    ) -> Any:
        """This loader as an `mxnet.io.DataIter`, for `Module`. The two share epochs and state.

        Every batch has `batch_size` rows, of which the last `pad` are filler.

        Args:
            data: The field to give as ``"data"``, or a dict from a symbol's inputs to fields.
                By default, all arrays but the label; several keep their fields' names.
            label: The field to give as ``"softmax_label"``, or such a dict. By default, the
                field ``"label"``, or the second of a pair.
            dtype: The type of all arrays, as a symbol's inputs must mostly agree. An integer
                that it cannot hold is an error. With None each field keeps its own.
        """
        return DataIter(self, data, label, dtype)


# The decorator lets editors see the arguments. Programs may still add attributes of their own.
del Loader.__setattr__, Loader.__delattr__
