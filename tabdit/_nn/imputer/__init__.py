"""The bidirectional masked-cell model that conditions on observed cells."""
