"""The model of a differentially private fit: a small network whose per-entity gradient norms are cheap."""
