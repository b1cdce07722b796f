"""The loader for PyTorch."""

from dali_adapters.core.adapter import Adapter, BaseLoader, get_adapter


class Loader(BaseLoader):
    """Batches of `torch.Tensor`, in exact and resumable epochs.

    The rank and the number of ranks come from `torch.distributed`, or from torchrun's variables.
    """

    def adapter(self) -> Adapter:
        """PyTorch's adapter."""
        return get_adapter("torch")
