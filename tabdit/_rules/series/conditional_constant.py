"""A column with one value per series in the rows that meet a condition, such as the amount of the rent."""

import re
from collections.abc import Iterator

import numpy as np

from tabdit._program.cells import is_finite
from tabdit._program.rule import Rule, find_referenced_cells
from tabdit._program.series_rules import ConditionalConstant
from tabdit._rules.kinds.conditional_rule.conditions import Condition
from tabdit._rules.series.table import NOTE_PATTERN, SeriesTable, check_violation_rate, format_violation_note
from tabdit._rules.terms import Term
from tabdit._rules.value_text import VALUE_LIST_PATTERN, parse_value_list

_SCREENING_ROWS = 20_000
_MAX_KEYS = 6
_MAX_KEY_VALUES = 24
_MAX_TARGETS = 64
# A row rule that fixes the column in this fraction of the rows already implies the constant.
_MIN_IMPLIED_FRACTION = 0.5


def search_conditional_constants(table: SeriesTable) -> Iterator[ConditionalConstant]:
    """Yield the rules that no series violates. A column gets those of one key, which cannot conflict."""
    keys = [
        term
        for term in table.column_terms
        if term.metadata.kind == "category" and 1 < len(term.metadata.labels) <= _MAX_KEY_VALUES
    ]
    targets = table.list_free_terms()[:_MAX_TARGETS]
    for key in keys[:_MAX_KEYS]:
        later_targets = [target for target in targets if _is_sampled_before(key, target, table)]
        for target, value in _screen_key(key, later_targets, table):
            condition = Condition(key, (value,))
            if _is_implied(target, condition, table) or _has_varying_restriction(target, condition, table):
                continue
            if not _compute_violation_rate(target, condition, table):
                yield _make_rule(target, condition, 0)
                targets = [other for other in targets if other is not target]


def parse_conditional_constant(table: SeriesTable, text: str) -> ConditionalConstant | None:
    name = table.name_pattern
    match = re.fullmatch(
        f"(?P<target>{name}) is constant within a series where (?P<key>{name}) is (?P<not>not )?"
        f"(?P<values>{VALUE_LIST_PATTERN}){NOTE_PATTERN}",
        text.strip(),
    )
    if not match:
        return None
    target = table.terms_by_name[match["target"]]
    key = table.terms_by_name[match["key"]]
    if not (target.is_column and _is_sampled_before(key, target, table)):
        raise ValueError(
            f"{key.name} must be sampled before {target.name}. Columns are sampled in this order: "
            f"{', '.join(term.name for term in table.column_terms)}. Move {key.name} left in the table."
        )
    condition = Condition(key, parse_value_list(key, match["values"]), is_inverted=bool(match["not"]))
    if _has_varying_restriction(target, condition, table):
        raise ValueError(f"another rule bounds {target.name} differently in each row. Remove one of them.")
    violation_rate = _compute_violation_rate(target, condition, table)
    check_violation_rate(violation_rate, "series")
    return _make_rule(target, condition, violation_rate)


def _make_rule(target: Term, condition: Condition, violation_rate: float) -> ConditionalConstant:
    text = f"{target.name} is constant within a series where {condition.format_text()}"
    note = format_violation_note(violation_rate, "series")
    return ConditionalConstant(text + note, target.cell.column, condition.guard)


def _is_sampled_before(key: Term, target: Term, table: SeriesTable) -> bool:
    return table.column_terms.index(key) < table.column_terms.index(target)


def _screen_key(key: Term, targets: list[Term], table: SeriesTable) -> Iterator[tuple[Term, int]]:
    """Yield each target and value of `key` for which no series changes, significantly so."""
    cells = table.data.cells[:_SCREENING_ROWS]
    entities = table.data.get_entity_indices(np.arange(len(cells)))
    target_cells = cells[:, [target.cell.column for target in targets]]
    # A column that seldom changes, or that most series share, would be constant by chance.
    row_change_rates = _compute_change_rates(target_cells, entities[1:] == entities[:-1])
    for value in range(len(key.metadata.labels)):
        rows = np.flatnonzero(cells[:, key.cell.column] == value)
        if value == key.metadata.placeholder_code or not len(rows):
            continue
        is_same_series = entities[rows[1:]] == entities[rows[:-1]]
        value_cells = target_cells[rows]
        null_rates = np.minimum(row_change_rates, _compute_change_rates(value_cells, ~is_same_series))
        is_constant = _compute_change_rates(value_cells, is_same_series) == 0
        for index in np.flatnonzero(is_constant & (null_rates > 0)):
            has_value = is_finite(value_cells[:, index])
            series_count = np.count_nonzero(np.bincount(entities[rows[has_value]]) > 1)
            if table.is_significant(float(series_count), 0, null_rates[index]):
                yield targets[index], value


def _compute_change_rates(cells: np.ndarray, is_pair: np.ndarray) -> np.ndarray:
    """Return the (columns,) fractions of the (rows - 1,) selected pairs of consecutive cells that differ."""
    is_comparable = is_finite(cells[1:]) & is_finite(cells[:-1]) & is_pair[:, None]
    return (is_comparable & (cells[1:] != cells[:-1])).sum(axis=0) / is_comparable.sum(axis=0).clip(min=1)


def _compute_violation_rate(target: Term, condition: Condition, table: SeriesTable) -> float:
    """Return the fraction of the series with two such rows in one block in which the target changes."""
    series_count = 0
    changing_count = 0
    for rows, cells in table.iter_row_blocks([condition.key.cell.column, target.cell.column]):
        key_cells, target_cells = cells.T
        is_selected = is_finite(condition.guard.map_keys(key_cells)) & is_finite(target_cells)
        entities = table.full_table.get_entity_indices(rows[is_selected])
        is_same_series = np.diff(entities) == 0
        is_change = is_same_series & (np.diff(target_cells[is_selected]) != 0)
        series_count += len(np.unique(entities[1:][is_same_series]))
        changing_count += len(np.unique(entities[1:][is_change]))
    return changing_count / max(series_count, 1)


def _list_row_rules(target: Term, table: SeriesTable) -> list[Rule]:
    return [rule for rule in table.row_rules if rule.column == target.cell.column]


def _is_implied(target: Term, condition: Condition, table: SeriesTable) -> bool:
    context = table.subsample
    is_selected = is_finite(condition.guard.evaluate(context)) & is_finite(target.cell.evaluate(context))
    for rule in _list_row_rules(target, table):
        if rule.low is not None and rule.high is not None:
            low = rule.low.evaluate(context)
            is_fixed = is_finite(low) & (low == rule.high.evaluate(context))
            if is_fixed[is_selected].sum() >= _MIN_IMPLIED_FRACTION * is_selected.sum():
                return True
    return False


def _has_varying_restriction(target: Term, condition: Condition, table: SeriesTable) -> bool:
    """Return whether a row rule could exclude the series' value from a later row that meets `condition`."""
    context = table.subsample
    is_selected = is_finite(condition.guard.evaluate(context))
    for rule in _list_row_rules(target, table):
        row_cells = {cell for cell in find_referenced_cells(rule) if cell.source != "parent"}
        if row_cells <= {condition.key.cell}:
            continue
        bounds = [bound.evaluate(context)[is_selected] for bound in (rule.low, rule.high) if bound]
        if rule.allowed_values is not None or any(is_finite(cells).any() for cells in bounds):
            return True
    return False
