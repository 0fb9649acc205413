"""Evaluate a synthetic database."""
