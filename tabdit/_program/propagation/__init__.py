"""Constraint propagation: the values that later observed cells leave to an unobserved cell.

The executor generates cells in order and applies each rule to its own column only. With
`balance = previous balance + amount` and a later balance observed, an amount that is sampled freely can
make the rule unsatisfiable. This package computes the domain of the amount that avoids this.

From the entry point down:

- `propagator`: `ConstraintPropagator.compute_domain`, which the samplers call once per column and row.
- `set_propagator`: the domains under rules with sets of values, such as combinations and transitions.
- `calendar_solver`: moves a time to where observed columns, such as its weekday, hold.
- `exclusions`: the constraints by which an observed condition restricts the cells before it.
- `wide_sums`: the domains of the parts of a constant sum of many columns.
- `column_solver`: reduces the solution for a row to the domain of one column.
- `constraint_group`: the backward pass over the rows of a series, and the solver for one row.
- `column_constraints`: converts rules to constraints and groups the columns that they connect.
- `cell_states`: the values that a row reads, and whether they are observed.
- `narrowing`: fixed-point iteration over prioritized constraints.
- `interval_evaluation` and `intervals`: interval arithmetic, forward and inverse.
"""
