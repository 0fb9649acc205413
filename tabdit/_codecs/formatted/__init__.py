"""Numbers, times and durations that are stored as text."""
