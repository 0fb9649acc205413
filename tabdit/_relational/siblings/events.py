"""Merge the rows and the rules of sibling tables into those of one sequence of events.

Rules are found in each table alone. In the sequence they apply only in their table's rows, and "previous"
means the previous row of that table. The columns of other tables are missing by a rule, so the decoder
neither samples them nor has a loss for them.
"""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from msgspec import structs

from tabdit._program.cells import MISSING, UNKNOWN, is_finite
from tabdit._program.column_metadata import ColumnMetadata
from tabdit._program.expressions import Cell, Expression, Lookup
from tabdit._program.rule import Rule, find_referenced_cells
from tabdit._program.series_rules import ConditionalConstant, SeriesRule, UniqueKey
from tabdit._program.value_sets import ValuesByKey
from tabdit._relational.model_rows import ModelRows, ModelRules, is_equation
from tabdit._relational.siblings.columns import get_time_metadata
from tabdit._relational.units import concatenate_units
from tabdit._rules.algebra import rewrite_expression
from tabdit._rules.guards import add_guard, make_guard

_TABLE_COLUMN = 0
_TIME_COLUMN = 1


@dataclass(frozen=True)
class Sibling:
    name: str
    rows: ModelRows
    rules: ModelRules
    has_listed_rules: bool

    def is_essential(self, rule: Rule) -> bool:
        """Return whether the sequence must enforce `rule`. It may leave a discovered bound to the decoder."""
        return self.has_listed_rules or is_equation(rule)

    def can_read_earlier_rows(self, rule: Rule) -> bool:
        """Return whether the latest values in the sequence are the earlier cells that `rule` reads."""
        time_column = self.rows.time_column
        return all(
            time_column not in (rule.column, cell.column)
            and (cell.source == "latest" or is_finite(self.rows.cells[:, cell.column]).all())
            for cell in _list_lagged_cells(rule)
        )

    @property
    def can_interleave(self) -> bool:
        """Whether every row has a time, and the essential rules can be enforced between other rows."""
        time_column = self.rows.time_column
        if time_column is None or not is_finite(self.rows.cells[:, time_column]).all():
            return False
        return all(
            isinstance(rule, UniqueKey | ConditionalConstant) for rule in self.rules.series_rules
        ) and all(
            self.can_read_earlier_rows(rule) and not (rule.column == time_column and is_equation(rule))
            for rule in filter(self.is_essential, self.rules.row_rules)
        )

    def list_exclusive_columns(self) -> set[int]:
        """Return the columns that no other table may write, for the essential rules to hold."""
        columns = set()
        for rule in filter(self.is_essential, self.rules.row_rules):
            columns |= {cell.column for cell in _list_lagged_cells(rule)}
            if rule.base is not None or rule.allowed_values is not None:
                columns.add(rule.column)
        if self.has_listed_rules:
            columns |= {_list_series_rule_columns(rule)[-1] for rule in self.rules.series_rules}
        return columns


@dataclass(frozen=True)
class EventSequence:
    rows: ModelRows
    rules: ModelRules
    columns: list[tuple[int, ...]]  # for each sibling, the sequence's column for each of its own
    texts: list[list[str]]  # for each sibling, its rules that the sequence enforces


def _list_lagged_cells(rule: Rule) -> list[Cell]:
    return [cell for cell in find_referenced_cells(rule) if cell.source in ("previous", "latest")]


def _list_series_rule_columns(rule: SeriesRule) -> tuple[int, ...]:
    if isinstance(rule, UniqueKey):
        return rule.columns
    assert isinstance(rule, ConditionalConstant)
    return (rule.column,)


def _assign_columns(
    siblings: Sequence[Sibling], common_ids: Sequence[dict[int, Hashable]]
) -> list[tuple[int, ...]]:
    """Return the columns of the sequence, in an order that contains each sibling's sampling order."""
    sequence_ids: list[Hashable] = ["table", "time"]
    all_ids = []
    for sibling, sibling_common_ids in zip(siblings, common_ids, strict=True):
        exclusive_columns = sibling.list_exclusive_columns()
        ids: dict[int | None, Hashable] = {sibling.rows.time_column: "time"}
        pending_ids: list[Hashable] = []
        position = _TIME_COLUMN
        for column in sibling.rules.column_order:
            if column in ids:
                continue
            common_id = None if column in exclusive_columns else sibling_common_ids.get(column)
            if common_id in sequence_ids[position + 1 :]:
                position = sequence_ids.index(common_id)
                sequence_ids[position:position] = pending_ids
                position += len(pending_ids)
                pending_ids = []
                ids[column] = common_id
            else:
                ids[column] = object() if common_id is None or common_id in sequence_ids else common_id
                pending_ids.append(ids[column])
        sequence_ids += pending_ids
        all_ids.append([ids[column] for column in range(len(ids))])
    return [tuple(map(sequence_ids.index, ids)) for ids in all_ids]


def _merge_rows(
    siblings: Sequence[Sibling], columns: Sequence[tuple[int, ...]], clock_index: int
) -> ModelRows:
    """Return the rows of all siblings by owner and time. Rows of one time are in the order of the tables."""
    metadata = {
        _TABLE_COLUMN: ColumnMetadata("table", "category", tuple(sibling.name for sibling in siblings))
    }
    parts = []
    for index, (sibling, sibling_columns) in enumerate(zip(siblings, columns, strict=True)):
        cells = np.full((len(sibling.rows.cells), max(map(max, columns)) + 1), MISSING)
        cells[:, _TABLE_COLUMN] = index
        cells[:, sibling_columns] = sibling.rows.cells
        parts.append(cells)
        metadata |= zip(sibling_columns, sibling.rows.metadata, strict=True)
    metadata[_TIME_COLUMN] = get_time_metadata(siblings[clock_index].rows)
    cells = np.concatenate(parts)
    owners = np.concatenate([sibling.rows.encoded_table.entity_indices for sibling in siblings])
    order = np.lexsort((cells[:, _TIME_COLUMN], owners))
    first_rows = siblings[0].rows
    units = concatenate_units([sibling.rows.units for sibling in siblings], first_rows.context_units, owners)
    return ModelRows(
        np.bincount(owners, minlength=len(first_rows.lengths)),
        cells[order],
        tuple(metadata[column] for column in range(cells.shape[1])),
        units.select_rows(order),
        first_rows.context,
        first_rows.context_units,
        _TIME_COLUMN,
    )


def _translate_expression(expression: Expression, columns: tuple[int, ...]) -> Expression:
    def translate_cell(node: Expression) -> Expression | None:
        if not isinstance(node, Cell) or node.source == "parent":
            return None
        return Cell(columns[node.column], "row" if node.source == "row" else "latest")

    return rewrite_expression(expression, translate_cell)


def _translate_series_rule(rule: SeriesRule, columns: tuple[int, ...]) -> SeriesRule:
    if isinstance(rule, UniqueKey):
        return structs.replace(rule, columns=tuple(columns[column] for column in rule.columns))
    assert isinstance(rule, ConditionalConstant)
    return structs.replace(
        rule, column=columns[rule.column], guard=_translate_expression(rule.guard, columns)
    )


def _translate_rule(rule: Rule, index: int, columns: tuple[int, ...], *, is_shared: bool) -> Rule:
    """Return the rule of sibling `index` for the sequence. `is_shared` tells whether its column is."""

    def translate(expression: Expression | None) -> Expression | None:
        return expression and _translate_expression(expression, columns)

    value_set = rule.allowed_values
    translated_rule = structs.replace(
        rule,
        column=columns[rule.column],
        low=translate(rule.low),
        high=translate(rule.high),
        required_presence=translate(rule.required_presence),
        allowed_values=value_set
        and structs.replace(value_set, key=_translate_expression(value_set.key, columns)),
    )
    guarded_rule = add_guard(translated_rule, make_guard(Cell(_TABLE_COLUMN), [index]))
    return guarded_rule if is_shared else structs.replace(guarded_rule, base=translate(rule.base))


def _iter_table_rules(rows: ModelRows, columns: Sequence[tuple[int, ...]]) -> Iterator[Rule]:
    """Yield the rules that give each table's rows its own columns, and its own categories in shared ones."""
    indices = tuple(range(len(columns)))
    for column in range(_TIME_COLUMN + 1, len(rows.metadata)):
        table_cells = [rows.cells[rows.cells[:, _TABLE_COLUMN] == index, column] for index in indices]
        presence = [
            0 if column not in columns[index] else UNKNOWN if (table_cells[index] == MISSING).any() else 1
            for index in indices
        ]
        yield Rule("", column, required_presence=Lookup(Cell(_TABLE_COLUMN), indices, tuple(presence)))
        if rows.metadata[column].kind == "category":
            codes = {
                index: tuple(np.unique(cells[is_finite(cells)]).tolist())
                for index, cells in enumerate(table_cells)
                if is_finite(cells).any()
            }
            if len(set(codes.values())) > 1:
                value_set = ValuesByKey(Cell(_TABLE_COLUMN), tuple(codes), tuple(codes.values()))
                yield Rule("", column, allowed_values=value_set)


def merge_siblings(
    siblings: Sequence[Sibling], common_ids: Sequence[dict[int, Hashable]], clock_index: int
) -> EventSequence:
    """Merge `siblings`, whose rows and `common_ids` are those that `align_columns` returns."""
    columns = _assign_columns(siblings, common_ids)
    rows = _merge_rows(siblings, columns, clock_index)
    table_counts = np.bincount(np.concatenate(columns))
    row_rules = list(_iter_table_rules(rows, columns))
    series_rules = []
    texts = []
    for index, (sibling, sibling_columns) in enumerate(zip(siblings, columns, strict=True)):
        is_shared = (table_counts[list(sibling_columns)] > 1).tolist()
        sibling_rules = [
            _translate_rule(rule, index, sibling_columns, is_shared=is_shared[rule.column])
            for rule in sibling.rules.row_rules
            if sibling.can_read_earlier_rows(rule)
            and not any(is_shared[cell.column] for cell in _list_lagged_cells(rule))
            and not (rule.allowed_values and is_shared[rule.column])
        ]
        # The rows of other tables lack an exclusive column, so a rule on one ignores them.
        sibling_series_rules = [
            _translate_series_rule(rule, sibling_columns)
            for rule in sibling.rules.series_rules
            if not all(is_shared[column] for column in _list_series_rule_columns(rule))
        ]
        row_rules += sibling_rules
        series_rules += sibling_series_rules
        texts.append(ModelRules(tuple(sibling_rules), (), tuple(sibling_series_rules)).texts)
    rules = ModelRules(tuple(row_rules), tuple(range(len(rows.metadata))), tuple(series_rules))
    return EventSequence(rows, rules, columns, texts)
