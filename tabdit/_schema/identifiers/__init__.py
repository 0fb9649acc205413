"""Protect identifiers across columns: references, surrogates and their structure."""
