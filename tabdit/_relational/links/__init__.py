"""Learn and sample the foreign keys that do not form series: which rows they link, and how often."""
