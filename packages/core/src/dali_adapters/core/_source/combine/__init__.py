"""Sources that are made of other sources, by maps of indices."""
