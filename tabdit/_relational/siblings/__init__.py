"""Model the child tables of one owner as one sequence of events, with a column for the table."""
