"""What the kinds `allowed_values` and `transition` share: both restrict a column by the value of a key.

- `screening`: scores pairs of columns on the subsample.
- `evidence`: decides which combinations are forbidden, and whether that is significant.
- `candidate`: the rule and its text.
- `acceptance`: adds a rule if it is new and leaves its column a value.
"""
