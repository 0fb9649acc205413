"""The networks of the TabDiT paper, as published."""
