"""The statistics that decide what may be released."""
