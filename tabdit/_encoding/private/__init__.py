"""Prepare tables under differential privacy. Start at `preparation.py`.

The code here may compute anything from the rows of one entity and from public values. What it computes from
several entities must go through a `HistogramBudget`. So it calls none of the ordinary inference on real rows,
and no codec's `encode`, whose method of rounding depends on the other values of a column.
"""
