"""Resuming a Keras fit."""
