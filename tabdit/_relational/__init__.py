"""Fit and sample a whole database, with one model for each table or group of sibling tables."""
