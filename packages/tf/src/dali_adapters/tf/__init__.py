"""Native TensorFlow batches and `tf.data` datasets from dali-adapters."""

from ._backup import BackupAndRestore
from ._dali_dataset import DALIDataset
from ._loader import Loader

__all__ = ["BackupAndRestore", "DALIDataset", "Loader"]
