"""Exact, resumable data loading on NVIDIA DALI, for any framework."""
