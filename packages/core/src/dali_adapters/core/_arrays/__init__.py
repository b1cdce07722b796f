"""The adapter stage: whose array a value is, where it lives, and how it changes hands."""
