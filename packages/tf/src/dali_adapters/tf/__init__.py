"""Native TensorFlow batches and `tf.data` datasets from dali-adapters."""

from dali_adapters.core import LastBatchPolicy

from . import experimental as experimental
from ._data.dali_dataset import DALIDataset
from ._data.elements import dataset_options
from ._data.graph_op import (
    DALIIterator,
    DALIIteratorWrapper,
    dataset_compatible_tensorflow,
    serialize_pipeline,
)
from ._keras.backup import BackupAndRestore
from ._loader import Loader

# NVIDIA's plugin tells these apart for reasons that do not arise here.
DALIRawIterator = DALIIterator
dataset_distributed_compatible_tensorflow = dataset_compatible_tensorflow
dataset_inputs_compatible_tensorflow = dataset_compatible_tensorflow

__all__ = [
    "BackupAndRestore",
    "DALIDataset",
    "DALIIterator",
    "DALIIteratorWrapper",
    "DALIRawIterator",
    "LastBatchPolicy",
    "Loader",
    "dataset_compatible_tensorflow",
    "dataset_distributed_compatible_tensorflow",
    "dataset_inputs_compatible_tensorflow",
    "dataset_options",
    "serialize_pipeline",
]
