"""Call an operator of dynamic mode with constants, as a pipeline would."""

from collections.abc import Callable
from numbers import Real
from typing import Any

from nvidia.dali import types


def is_constant(schema: Any, name: str, value: Any) -> bool:
    """Whether `fn` takes `value` as a constant, and dynamic mode would make a tensor of it."""
    if name not in schema.GetArgumentNames() or not schema.IsTensorArgument(name):
        return False
    if isinstance(value, (list, tuple)) and schema.GetArgumentType(name) in types._vector_types:
        return all(isinstance(item, Real) for item in value)
    return isinstance(value, Real)


def with_constants(function: Any, constants: dict[str, Any]) -> Callable[..., Any]:
    """A dynamic-mode function, with `constants` built into its operator.

    An operator reads the two differently: a flat list can be a matrix, but a flat tensor cannot.
    """
    from nvidia.dali.experimental.dynamic import _op_builder, _ops

    def call(*inputs: Any, batch_size: int | None = None, device: Any = None, **given: Any) -> Any:
        kind = function._op_class
        fixed = {
            name: _op_builder._scalar_decay(given.pop(name))
            for name in kind._schema.GetArgumentNames()
            if name in given and not kind._schema.IsTensorArgument(name)
        }
        rows = batch_size or _ops._infer_batch_size(*inputs, **given)
        device, backend = _op_builder._resolve_backend(kind, device, inputs)
        with device:
            operator = kind(rows, device=device, _backend=backend, **fixed, **constants)
        return operator(*inputs, batch_size=rows, **given)

    return call
