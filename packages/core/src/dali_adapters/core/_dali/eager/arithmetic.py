"""Python's operators on TensorLists, which DALI's classes have only while they are switched on."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from nvidia.dali import types
from nvidia.dali.experimental import dynamic

from ..._arrays.classify import array_info
from ..dropin.feeding import TENSOR_LISTS, prepare, settled
from .operators import constant, evaluate

_BINARY = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor")
_SHIFTS = ("lshift", "rshift")
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_UNARY = ("neg", "pos", "abs", "invert")


def _method(name: str) -> Callable[..., Any]:
    def apply(*operands: Any) -> Any:
        if not all(map(_is_operand, operands)):
            return NotImplemented
        batch = dynamic.as_batch(settled(prepare(operands[0])))
        others = [_operand(value, batch.device) for value in operands[1:]]
        return evaluate(operator.methodcaller(name, *others), [batch], {})

    return apply


def _operand(value: Any, device: Any) -> Any:
    if isinstance(value, TENSOR_LISTS):
        return dynamic.as_batch(settled(prepare(value)))
    value = constant(value)
    return dynamic.as_tensor(value, device=device) if isinstance(value, np.ndarray) else value


def _is_operand(value: Any) -> bool:
    return isinstance(value, (int, float, types.ScalarConstant)) or array_info(value) is not None


_REFLECTED = tuple(f"r{name}" for name in _BINARY + _SHIFTS)
_ATTRIBUTES: dict[str, Any] = {
    f"__{name}__": _method(f"__{name}__")
    for name in _BINARY + _SHIFTS + _REFLECTED + _COMPARISONS + _UNARY
}
# Makes a NumPy array on the left give way to our reflected method.
_ATTRIBUTES["__array_ufunc__"] = None


def switch(enabled: bool) -> bool:
    """Turn the operators on or off, and tell whether they were on."""
    was_enabled = vars(TENSOR_LISTS[0]).get("__add__") is _ATTRIBUTES["__add__"]
    if enabled != was_enabled:
        for kind in TENSOR_LISTS:
            for name, attribute in _ATTRIBUTES.items():
                if enabled:
                    setattr(kind, name, attribute)
                else:
                    delattr(kind, name)
    return was_enabled
