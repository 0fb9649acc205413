"""Convert tables to integer cells, and build each table's model specification."""
