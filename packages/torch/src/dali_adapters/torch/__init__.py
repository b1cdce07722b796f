"""Native PyTorch batches from dali-adapters."""
