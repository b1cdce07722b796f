import keras
import numpy as np
import pytest
import tensorflow as tf

# Devices can be configured only before TensorFlow's first operation.
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)


@pytest.fixture(scope="session")
def mirrored():
    return tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])


@pytest.fixture
def recording_model():
    """Makes a small model, and the lists of the ids that its training and test steps see."""

    def make(seed=0, dropout=0.0, **options):
        trained, evaluated = [], []

        def note(notes, data):
            tf.numpy_function(lambda x: notes.append(x[:, 0].astype(int).tolist()), [data[0]], [])

        class Recording(keras.Sequential):
            def train_step(self, data):
                note(trained, data)
                return super().train_step(data)

            def test_step(self, data):
                note(evaluated, data)
                return super().test_step(data)

        keras.utils.set_random_seed(seed)
        dropped = [keras.layers.Dropout(dropout)] if dropout else []
        model = Recording([keras.Input((2,)), *dropped, keras.layers.Dense(1)])
        optimizer = keras.optimizers.SGD(1e-3, momentum=0.9)
        model.compile(optimizer, "mse", jit_compile=False, **options)
        return model, trained, evaluated

    return make


@pytest.fixture
def pairs():
    """Makes samples for that model."""
    return lambda count: [(np.float32([i, 1]), np.float32([i % 3])) for i in range(count)]
