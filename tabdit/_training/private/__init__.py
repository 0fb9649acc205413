"""Train private models with DP-SGD. Start at `dp_sgd.py`."""
