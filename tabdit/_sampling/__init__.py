"""Run a fitted model: `sample`, `impute` and `forecast`."""
