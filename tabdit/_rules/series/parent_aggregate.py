"""A parent column that equals an aggregate of its rows, such as their sum or count."""

import re
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import cast

import numpy as np
import pandas as pd
from msgspec.structs import replace

from tabdit._program.cells import MISSING, is_finite
from tabdit._program.column_metadata import ColumnMetadata
from tabdit._program.rule import find_referenced_cells
from tabdit._program.series_rules import AggregateFunction, Formula, Increments, ParentAggregate
from tabdit._rules.algebra import get_row_columns
from tabdit._rules.series.aggregate_search import AggregateCandidate, screen_aggregates
from tabdit._rules.series.reduction import reduce_series
from tabdit._rules.series.table import NOTE_PATTERN, SeriesTable, check_violation_rate, format_violation_note
from tabdit._rules.units import convert_to_grid

_COUNT_METADATA = ColumnMetadata("", "number", step=Fraction(1))
# An input of a formula with fewer distinct values cannot give the formula an arbitrary result.
_MIN_INPUT_CARDINALITY = 33
_DISPERSION_RANGE = (1e-6, 10.0)
_RELEASED_DIGITS = 2
_TIME_FUNCTIONS: dict[AggregateFunction, AggregateFunction] = {"minimum": "first", "maximum": "last"}
# The functions that have a value for an empty series.
_TOTALS = ("count", "sum")
# One column can have several aggregates only within a group. Lower groups take precedence.
_FUNCTION_GROUPS = {"count": 0, "sum": 1, "first": 2, "last": 2, "minimum": 3, "maximum": 3}


def search_parent_aggregates(table: SeriesTable) -> Iterator[ParentAggregate]:
    candidates = sorted(screen_aggregates(table), key=lambda candidate: _FUNCTION_GROUPS[candidate[1]])
    rules = [rule for candidate in candidates if (rule := _make_aggregate(candidate, table))]
    lengths = table.full_table.lengths
    for rule, actual in zip(rules, _compute_actual_values(rules, table), strict=True):
        expected = rule.compute_values(table.full_table.parents)
        # In a series of one row, all functions agree.
        is_trial = is_finite(expected) & ((lengths > 1) | (rule.function == "count"))
        if is_trial.sum() < table.policy.min_support:
            continue
        violation_rate = float((expected != actual)[is_trial].mean())
        null_rate = 1 - _compute_match_probability(expected[is_trial], actual[is_trial])
        if table.is_significant(int(is_trial.sum()), violation_rate, null_rate):
            yield _fit_aggregate(rule, actual, table)


def parse_parent_aggregate(table: SeriesTable, text: str) -> ParentAggregate | None:
    function_pattern = rf"(?P<function>sum|first|last|minimum|maximum) of (?P<column>{table.name_pattern})"
    pattern = rf"(?P<parent>{table.name_pattern}) *= *(?:number of rows|{function_pattern}){NOTE_PATTERN}"
    match = re.fullmatch(pattern, text.strip())
    if not match:
        return None
    function = cast(AggregateFunction, match["function"] or "count")
    term = table.terms_by_name.get(match["column"])
    rule = _make_aggregate((table.terms_by_name[match["parent"]], function, term), table)
    if rule is None:
        raise ValueError(
            "it needs a parent column on its left side, and a child column of the same kind on its right "
            "side: numbers, durations or, except in a sum, times. A child column that another rule computes "
            "must be a formula of freely sampled numbers. Correct it, or remove it or that other rule."
        )
    (actual,) = _compute_actual_values([rule], table)
    check_violation_rate(_compute_violation_rate(rule, actual, table), "series")
    return _fit_aggregate(rule, actual, table)


def are_aggregates_compatible(rule: ParentAggregate, other: ParentAggregate) -> bool:
    """Return whether sampling can enforce both rules."""
    if rule.parent_column == other.parent_column:
        return False
    if rule.column == other.column:
        is_same_group = _FUNCTION_GROUPS[rule.function] == _FUNCTION_GROUPS[other.function]
        return is_same_group and rule.function != other.function
    return not _get_constrained_columns(rule) & _get_constrained_columns(other)


def _get_constrained_columns(rule: ParentAggregate) -> set[int | None]:
    return {rule.column, *(get_row_columns(rule.formula.expression) if rule.formula else ())}


def _make_aggregate(candidate: AggregateCandidate, table: SeriesTable) -> ParentAggregate | None:
    """Return the rule without its fitted parameters, or None if it cannot be enforced."""
    parent_term, function, term = candidate
    value = convert_to_grid(
        parent_term.cell, parent_term.metadata, term.metadata if term else _COUNT_METADATA
    )
    if value is None or parent_term.cell.source != "parent":
        return None
    parent_column = parent_term.cell.column
    if term is None:
        return ParentAggregate(f"{parent_term.name} = number of rows", function, parent_column, value)

    column = term.cell.column
    if not term.is_column or (function == "sum" and (term.zero_cell != 0 or column == table.time)):
        return None
    formula = None
    if column == table.time:
        function = _TIME_FUNCTIONS.get(function, function)
    elif column in table.determining_rules:
        formula = _find_invertible_formula(column, table)
        if formula is None:
            return None
    text = f"{parent_term.name} = {function} of {term.name}"
    return ParentAggregate(text, function, parent_column, value, column, formula=formula)


def _find_invertible_formula(column: int, table: SeriesTable) -> Formula | None:
    """Return the formula that determines `column`, if its inputs can be sampled to give any result."""
    rule = table.determining_rules[column]
    input_columns = get_row_columns(rule)
    if rule.base is None or not input_columns or input_columns & {table.time, *table.determining_rules}:
        return None
    input_column = max(input_columns, key=table.column_order.index)
    if table.count_distinct_cells(input_column) < _MIN_INPUT_CARDINALITY:
        return None
    return Formula(rule.base, input_column)


def _compute_actual_values(rules: Sequence[ParentAggregate], table: SeriesTable) -> list[np.ndarray]:
    """Return each rule's (entities,) aggregates in the full table."""
    lengths = table.full_table.lengths
    columns = sorted({rule.column for rule in rules if rule.column is not None})
    blocks = table.iter_row_blocks(columns) if columns else ()
    aggregates = reduce_series(table.full_table, np.arange(len(lengths)), blocks, len(columns))
    return [
        lengths if rule.column is None else aggregates[rule.function][:, columns.index(rule.column)]
        for rule in rules
    ]


def _compute_match_probability(expected: np.ndarray, actual: np.ndarray) -> float:
    """Return the probability that independent draws from the two (series,) arrays are equal."""
    expected_frequencies = pd.Series(expected).value_counts(normalize=True)
    actual_frequencies = pd.Series(actual).value_counts(normalize=True)
    return float((expected_frequencies * actual_frequencies).sum())


def _compute_violation_rate(rule: ParentAggregate, actual: np.ndarray, table: SeriesTable) -> float:
    expected = rule.compute_values(table.full_table.parents)
    is_applicable = is_finite(expected) & ((table.full_table.lengths > 0) | (rule.function in _TOTALS))
    return float((is_applicable & (expected != actual)).sum() / max(is_applicable.sum(), 1))


def _fit_aggregate(rule: ParentAggregate, actual: np.ndarray, table: SeriesTable) -> ParentAggregate:
    full_table = table.full_table
    is_missing = full_table.parents[:, rule.parent_column] == MISSING
    empty_units = full_table.entity_units[~is_missing & (full_table.lengths == 0)]
    return replace(
        rule,
        text=rule.text + format_violation_note(_compute_violation_rate(rule, actual, table), "series"),
        is_missing_if_empty=bool(is_missing.any() and (is_missing == (full_table.lengths == 0)).all()),
        allows_empty=rule.function not in _TOTALS and table.policy.has_support(empty_units),
        increments=_fit_increments(rule, table),
    )


def _fit_increments(rule: ParentAggregate, table: SeriesTable) -> Increments | None:
    """Return None unless the aggregate is a total of one increment per row."""
    if rule.column is None:
        return None
    referenced_cells = find_referenced_cells(rule.formula.expression) if rule.formula else set()
    is_running_total = any(
        cell.column == rule.column and cell.source != "parent" for cell in referenced_cells
    )
    cells = table.context.row[:, rule.column]
    if rule.function == "sum":
        bases = np.zeros_like(cells)
    elif rule.function == "last" and (is_running_total or rule.column == table.time):
        bases = table.context.latest[:, rule.column]
    else:
        return None
    has_increment = is_finite(cells) & is_finite(bases)
    if not has_increment.any():
        return None
    increments = (cells - bases)[has_increment]
    entities = table.data.entity_indices[has_increment]
    low, high = table.policy.estimate_bounds(increments, table.data.entity_units[entities])

    # Clipping and rounding keep the dispersion from disclosing the values of one entity.
    excesses = pd.Series(increments.clip(low, high) - low, dtype=float)
    moments = excesses.groupby(entities).agg(["mean", "var"])
    ratios = (moments["var"] / moments["mean"] ** 2).dropna()
    if len(ratios) < table.policy.min_support:
        return Increments(low, high, 1.0)
    dispersion = float(np.clip(ratios.mean(), *_DISPERSION_RANGE))
    return Increments(low, high, float(f"{dispersion:.{_RELEASED_DIGITS}g}"))
