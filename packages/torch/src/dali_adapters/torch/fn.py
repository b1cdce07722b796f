"""The operators of `nvidia.dali.plugin.pytorch.fn`."""

from typing import Any

from ._function import TorchPythonFunction

__all__ = ["torch_python_function"]


def torch_python_function(*inputs: Any, **arguments: Any) -> Any:
    """`TorchPythonFunction` as a function. By default it runs on the GPU if an input is there."""
    on_gpu = any(getattr(node, "device", None) == "gpu" for node in inputs)
    device = arguments.pop("device", None) or ("gpu" if on_gpu else "cpu")
    return TorchPythonFunction(**arguments, device=device)(*inputs)
