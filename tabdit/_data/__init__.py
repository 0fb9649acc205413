"""Read and validate input tables, link their keys, and store encoded rows."""
