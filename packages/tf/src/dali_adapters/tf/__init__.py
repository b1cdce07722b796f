"""Native TensorFlow batches and `tf.data` datasets from dali-adapters."""

from ._data.dali_dataset import DALIDataset
from ._keras.backup import BackupAndRestore
from ._loader import Loader

__all__ = ["BackupAndRestore", "DALIDataset", "Loader"]
