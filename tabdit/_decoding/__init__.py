"""Convert integer cells to DataFrames, with the caller's values and dtypes."""
