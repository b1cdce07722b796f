"""`vision` as DALI operators, and its decoding on a loader's workers."""
