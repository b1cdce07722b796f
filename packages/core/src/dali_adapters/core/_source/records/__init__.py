"""Sources that read shards in place: an index says where each sample lies."""
