"""Where a run's chunks are executed: in this process or on Ray workers, and all of them or one shard."""
