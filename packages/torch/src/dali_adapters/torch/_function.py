"""A torch function as an operator of a pipeline."""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils.dlpack import from_dlpack, to_dlpack  # type: ignore[attr-defined]

from dali_adapters.core.adapter import dali_module


class TorchPythonFunction:
    """NVIDIA's operator that calls `function` on torch tensors, which here needs no GPU.

    With `batch_processing`, each input and output is a list with a tensor for each sample.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        num_outputs: int = 1,
        device: str = "cpu",
        batch_processing: bool = False,
        **kwargs: Any,
    ) -> None:
        if torch.cuda.is_available():
            kind = dali_module("plugin.pytorch").TorchPythonFunction
        else:  # NVIDIA's makes a CUDA stream, also for the CPU.
            kind, function = dali_module("ops").DLTensorPythonFunction, _on_capsules(function)
        self._operator = kind(
            function,
            num_outputs=num_outputs,
            device=device,
            batch_processing=batch_processing,
            **kwargs,
        )

    def __call__(self, *inputs: Any, **kwargs: Any) -> Any:
        """Add the operator to the graph, and give its output nodes."""
        return self._operator(*inputs, **kwargs)


def _on_capsules(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *capsules: _each(to_dlpack, function(*_each(from_dlpack, capsules)))


def _each(convert: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return type(value)(_each(convert, item) for item in value)
    return None if value is None else convert(value)
