"""The public estimators, and the validation of their parameters."""
