"""Files wherever they lie: on this machine, or at a URL that fsspec can read."""
