"""The names of `nvidia.dali.plugin.tf.experimental`."""

from ._data.dali_dataset import DALIDatasetWithInputs
from ._data.inputs import Input

__all__ = ["DALIDatasetWithInputs", "Input"]
