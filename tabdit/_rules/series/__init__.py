"""Find and parse the rules that span a whole series. Start at `selection.py`."""
