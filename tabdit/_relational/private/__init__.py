"""Databases under differential privacy: one private fit for each table, given its parent."""
