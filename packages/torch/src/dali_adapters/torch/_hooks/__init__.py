"""`DataPipeline`: hooks around collation, for a `Loader`, a `DataLoader` or a Lightning model."""
