"""The signal DiT, which generates dense numeric columns given the other columns."""
