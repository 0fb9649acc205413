"""Tables too large for memory: infer on a subsample, then refine in passes over all rows."""
