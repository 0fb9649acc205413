"""Programs that generate integer cells from fields: serializable specs, executed on NumPy arrays."""
