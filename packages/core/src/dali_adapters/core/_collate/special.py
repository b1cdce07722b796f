"""What a custom `collate` returns that NumPy cannot express."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._arrays.adapter import Adapter


@dataclass(frozen=True, eq=False)
class Special:
    """A framework's own array that is more than its values: sparse, say, or of a subclass."""

    value: Any
    owner: Adapter

    def native(self, adapter: Adapter, gpu: int | None) -> Any:
        """As it is for its own framework. Any other gets its values."""
        if adapter.name != self.owner.name:
            return adapter.from_numpy(np.array(self.owner.to_numpy(self.value), order="C"), gpu)
        return self.value if gpu is None else adapter.to_gpu(self.value, gpu)
