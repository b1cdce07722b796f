"""Loaders and DALI pipelines as `tf.data` datasets."""
