"""Enforce the rules that span a whole series. Start at `enforcer.py`."""
