"""The schema of the user's tables, and its inference from their rows."""
