"""The source stage: where items come from."""
