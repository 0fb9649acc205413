"""Recognize personally identifiable information from values and column labels."""
