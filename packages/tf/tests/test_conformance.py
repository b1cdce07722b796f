import tensorflow as tf

from dali_adapters.core.testing import AdapterSuite
from dali_adapters.tf import Loader


class TestTensorFlow(AdapterSuite):
    framework = "tf"

    def loader(self, source, **options):
        return Loader(source, device=self.device, **options)

    def as_numpy(self, array):
        return array.numpy()

    def as_strings(self, field):
        assert field.dtype == tf.string
        return [row.decode() for row in field.numpy()]
