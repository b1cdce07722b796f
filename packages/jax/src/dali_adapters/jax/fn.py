"""The operators of `nvidia.dali.plugin.jax.fn`."""

from collections.abc import Callable
from typing import Any

import jax
from jax.sharding import Sharding

from dali_adapters.core.adapter import dali_module

__all__ = ["jax_function"]


def jax_function(
    function: Callable[..., Any] | None = None,
    num_outputs: int = 1,
    output_layouts: str | tuple[str, ...] | None = None,
    sharding: Sharding | None = None,
    device: str | None = None,
    preserve: bool = True,
) -> Any:
    """NVIDIA's decorator that makes a function of JAX batches into an operator.

    If JAX has no GPU, ``device="gpu"`` falls back to the CPU.
    """
    if device == "gpu" and jax.default_backend() != "gpu":
        device = "cpu"
    decorate = dali_module("plugin.jax.fn").jax_function
    return decorate(function, num_outputs, output_layouts, sharding, device, preserve)
