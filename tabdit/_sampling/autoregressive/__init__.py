"""Generate series row by row, and each row field by field."""
