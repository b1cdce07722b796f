"""DALI's pipeline, external source and epochs, for code that already uses DALI."""
