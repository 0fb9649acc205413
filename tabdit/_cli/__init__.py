"""The command line. Only the commands import pandas and torch, so that `--help` is instant."""
