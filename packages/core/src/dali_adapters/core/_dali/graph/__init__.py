"""The graph stage: the user's function is traced once, and DALI runs it on each batch."""
