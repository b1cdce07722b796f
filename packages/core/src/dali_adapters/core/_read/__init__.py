"""The read stage: items become samples, in threads or in processes."""
