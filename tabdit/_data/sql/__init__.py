"""Read and write SQL databases. Only this package imports SQLAlchemy, so it is imported on first use."""
