"""tf.data, with its fused crop and decode."""

import math
from typing import Any

import tensorflow as tf

from ..job import AREA, CENTRE, MEAN, RATIO, SIZE, STD, Epoch, Job, read_pickle


def images(job: Job, antialias: bool = True) -> Epoch:
    def load(path: Any, label: Any) -> Any:
        encoded = tf.io.read_file(path)
        shape = tf.cast(tf.io.extract_jpeg_shape(encoded)[:2], tf.float32)
        box = _random_box(shape) if job.training else _centre_box(shape)
        image = tf.io.decode_and_crop_jpeg(encoded, tf.cast(box, tf.int32), channels=3)
        image = tf.image.resize(image, [SIZE, SIZE], antialias=antialias)
        if job.training:
            image = tf.image.random_flip_left_right(image)
        return (image - MEAN * 255) * (1 / (STD * 255)), label

    files = tf.data.Dataset.from_tensor_slices((job.files(), job.labels()))
    files = files.shuffle(job.samples) if job.training else files
    return _epoch(files.map(load, num_parallel_calls=job.cpus).batch(job.batch_size))


def arrays(job: Job) -> Epoch:
    # A constant this large would be copied into the graph of each new iterator.
    data, labels = tf.Variable(job.data), tf.Variable(job.labels())
    rows = tf.data.Dataset.range(job.samples).shuffle(job.samples).batch(job.batch_size)
    return _epoch(rows.map(lambda r: (tf.gather(data, r), tf.gather(labels, r)), job.cpus))


def pickles(job: Job) -> Epoch:
    def load(path: Any) -> Any:
        return tuple(tf.py_function(lambda p: read_pickle(p.numpy()), [path], [tf.int32, tf.int32]))

    files = tf.data.Dataset.from_tensor_slices(job.files()).shuffle(job.samples)
    return _epoch(files.map(load).batch(job.batch_size))


def _random_box(shape: Any) -> Any:
    """The crop that the others draw. sample_distorted_bounding_box has another distribution."""
    areas = tf.random.uniform([16, 1], *AREA) * tf.reduce_prod(shape)
    ratios = tf.exp(tf.random.uniform([16, 1], *map(math.log, RATIO)) * [-1.0, 1.0])
    boxes = tf.floor(tf.sqrt(areas * ratios))
    sides = tf.minimum(boxes[tf.argmax(tf.reduce_all(boxes <= shape, axis=1))], shape)
    return tf.concat([tf.random.uniform([2]) * (shape - sides), sides], axis=0)


def _centre_box(shape: Any) -> Any:
    sides = tf.fill([2], tf.reduce_min(shape) * CENTRE)
    return tf.concat([(shape - sides) / 2, sides], axis=0)


def _epoch(dataset: Any) -> Epoch:
    # The autotuner sleeps at the end of a short epoch, which would halve the figure.
    options = tf.data.Options()
    options.autotune.enabled = False
    dataset = dataset.prefetch(2).with_options(options)
    return lambda: (batch[0] for batch in dataset)
