"""The matplotlib drawing code that the report and `tabdit.plot` share."""
