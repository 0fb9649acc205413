"""The names of the two tables that `fit` takes, as messages and `column_types` refer to them."""

DEFAULT_CHILD_NAME = "child"
DEFAULT_PARENT_NAME = "parent"
