"""PyTorch's tensors, streams and ranks."""

import os
import pickle
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from numpy.typing import NDArray
from torch.utils.data import DistributedSampler
from torch.utils.dlpack import from_dlpack

from dali_adapters.core.adapter import Adapter

# Types that NumPy has only as extensions cross as integers of the same width.
_EXTENSION_TYPES = {
    "bfloat16": torch.bfloat16,
    "float8_e4m3fn": torch.float8_e4m3fn,
    "float8_e5m2": torch.float8_e5m2,
}
_EXTENSION_NAMES = {dtype: name for name, dtype in _EXTENSION_TYPES.items()}
_BITS = {1: torch.int8, 2: torch.int16}


class TorchAdapter(Adapter):
    """Batches as `torch.Tensor`."""

    name = "torch"
    array_types = (torch.Tensor,)

    def from_numpy(self, array: NDArray[Any], gpu: int | None = None) -> torch.Tensor:
        if gpu is not None:
            return self.stage(array, gpu)()
        if dtype := _EXTENSION_TYPES.get(array.dtype.type.__name__):
            return torch.from_numpy(array.view(f"i{array.itemsize}")).view(dtype)
        return torch.from_numpy(array)

    def stage(self, array: NDArray[Any], gpu: int) -> Callable[[], torch.Tensor]:
        # Only a copy from pinned memory is queued on the current stream without a host wait.
        # pin_memory() would keep memory that DALI has pinned, and may reuse before the copy runs.
        with torch.cuda.device(gpu):
            pinned = torch.empty_like(self.from_numpy(array), pin_memory=True)
        # torch's own copy would start a team of threads for each of a loader's.
        self.to_numpy(pinned)[...] = array
        return partial(pinned.to, torch.device("cuda", gpu), non_blocking=True)

    def to_numpy(self, value: torch.Tensor) -> NDArray[Any]:
        if name := _EXTENSION_NAMES.get(value.dtype):
            import ml_dtypes  # Slow to import, and seldom needed.

            bits = value.detach().view(_BITS[value.element_size()]).numpy(force=True)
            array: NDArray[Any] = bits.view(getattr(ml_dtypes, name))
            return array
        return value.numpy(force=True)

    def copy(self, value: torch.Tensor) -> torch.Tensor:
        # deepcopy would copy the whole storage, and refuses a tensor of an autograd graph.
        twin = (value.detach() if value.requires_grad else value).clone()
        vars(twin).update(vars(value) | vars(twin))
        return twin

    def reduce(self, value: torch.Tensor) -> Any:
        # torch pickles the whole storage, and in the stream, where NumPy can use shared memory.
        if isinstance(value, torch.nn.Parameter) or not _is_dense(value):
            return NotImplemented
        if self.is_plain(value) and value.is_cpu and not value.requires_grad:
            with suppress(TypeError):  # A type that NumPy lacks.
                return self.from_numpy, (self.to_numpy(value),)
        if value.untyped_storage().nbytes() > value.nbytes:
            compact: object = self.copy(value)
            return compact.__reduce_ex__(pickle.HIGHEST_PROTOCOL)
        return NotImplemented

    def is_plain(self, value: torch.Tensor) -> bool:
        is_bare = type(value) in (torch.Tensor, torch.nn.Parameter) and not vars(value)
        return is_bare and _is_dense(value) and not _is_channels_last(value)

    def to_gpu(self, value: torch.Tensor, gpu: int) -> torch.Tensor:
        return value.to(torch.device("cuda", gpu))

    def from_dlpack(self, tensor: Any) -> torch.Tensor:
        return from_dlpack(tensor)

    def to_dlpack(self, value: torch.Tensor) -> torch.Tensor:
        return value.detach().resolve_conj().resolve_neg().contiguous()

    def gpu_of(self, value: torch.Tensor) -> int | None:
        return value.device.index if value.is_cuda else None

    def current_gpu(self) -> int | None:
        if not torch.cuda.is_available():
            return None
        # A device that the program chose wins; 0 is also what torch reports when none was chosen.
        started = torch.cuda.is_initialized()  # type: ignore[no-untyped-call]
        chosen = torch.cuda.current_device() if started else 0
        return chosen or int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count()

    def current_stream(self, gpu: int) -> int:
        return int(torch.cuda.current_stream(gpu).cuda_stream)

    def side_stream(self, gpu: int | None) -> AbstractContextManager[object]:
        if gpu is None:
            return nullcontext()
        return torch.cuda.stream(torch.cuda.Stream(gpu))  # type: ignore[no-untyped-call]

    def shard(self) -> tuple[int, int]:
        if dist.is_available() and dist.is_initialized():
            return dist.get_rank(), dist.get_world_size()
        if "RANK" in os.environ and "WORLD_SIZE" in os.environ:
            return int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
        return 0, 1

    def sampler_shard(self, sampler: object) -> tuple[int, int] | None:
        if isinstance(sampler, DistributedSampler):
            return sampler.rank, sampler.num_replicas
        return None

    def seed(self, seed: int) -> None:
        torch.default_generator.manual_seed(seed)

    def random_state(self) -> object:
        return torch.default_generator.get_state().numpy().tobytes()

    def watch_transforms(self, report: Callable[[str], None]) -> AbstractContextManager[object]:
        thread = threading.get_ident()

        def called(module: torch.nn.Module, _inputs: object) -> None:
            kinds = type(module).__mro__
            is_transform = any(kind.__module__.startswith("torchvision.") for kind in kinds)
            if is_transform and threading.get_ident() == thread:
                report(f"torchvision's {kinds[0].__name__}")

        return torch.nn.modules.module.register_module_forward_pre_hook(called)


def _is_dense(tensor: torch.Tensor) -> bool:
    return tensor.layout == torch.strided and not (tensor.is_nested or tensor.is_quantized)


def _is_channels_last(tensor: torch.Tensor) -> bool:
    formats = torch.channels_last, torch.channels_last_3d
    return not tensor.is_contiguous() and any(
        tensor.is_contiguous(memory_format=each) for each in formats
    )
