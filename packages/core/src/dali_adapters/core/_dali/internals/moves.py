"""Where an operator of a GPU graph runs, and the moves between devices that its inputs need.

DALI puts an operator on the GPU if any input is there, and then refuses the graph if the operator
or its other inputs cannot be. Nothing here changes a graph that DALI would have accepted.
"""

from typing import Any

from nvidia.dali.data_node import DataNode
from nvidia.dali.ops import _registry

# These are registered for the GPU only so that they can raise an error there.
_ONLY_PRETEND = {"_conditional__Not_", "_conditional__ValidateLogical"}


def runs_on(operator: Any, device: str) -> bool:
    """Whether an operator object has a version for `device`."""
    names = {operator.schema_name, operator.schema.Name()}
    registered = {"cpu": _registry.cpu_ops, "gpu": _registry.gpu_ops, "mixed": _registry.mixed_ops}
    return bool(names & registered[device]()) and (device == "cpu" or not names & _ONLY_PRETEND)


def moved_inputs(operator: Any, inputs: Any) -> list[Any]:
    """Each input on a device where the operator takes it."""
    device = "gpu" if operator.device == "gpu" else "cpu"
    return [
        moved(node, operator.schema.GetInputDevice(index, node.device, device) or device)
        if isinstance(node, DataNode) and index < operator.schema.MaxNumInput()
        else node
        for index, node in enumerate(inputs)
    ]


def moved(node: Any, device: str) -> Any:
    """`node` on `device`. What is no node stays as it is."""
    if not isinstance(node, DataNode) or node.device == device:
        return node
    return node.gpu() if device == "gpu" else node.cpu()
