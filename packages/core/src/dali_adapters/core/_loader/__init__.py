"""`Loader`: wires the stages together, and owns the threads that run them ahead."""
