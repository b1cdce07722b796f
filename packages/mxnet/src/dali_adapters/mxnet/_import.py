"""Import MXNet, which on import reads `numpy.bool`, an alias that NumPy 1.24 removed."""

import numpy as np

_lent = "bool" not in vars(np)
if _lent:
    vars(np)["bool"] = bool
try:
    import mxnet as mx
finally:
    if _lent:
        del vars(np)["bool"]

__all__ = ["mx"]
