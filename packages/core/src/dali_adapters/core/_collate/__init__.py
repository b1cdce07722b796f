"""The collate stage: samples become one column for each field, in the samples' structure."""
