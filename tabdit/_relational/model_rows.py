"""The training rows of one model of a database: find their rules, and build the model's specification."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from msgspec import structs

from tabdit._config import Config
from tabdit._encoding.program_builder import ProgramBuilder
from tabdit._encoding.spec_builder import build_model_spec
from tabdit._program.column_metadata import ColumnMetadata
from tabdit._program.expressions import Cell
from tabdit._program.model_spec import ModelSpec
from tabdit._program.rule import Rule
from tabdit._program.series_rules import ParentAggregate, SeriesRule
from tabdit._relational.intervals import LAST_TIME_NAME, LENGTH_NAME
from tabdit._relational.rows import Context
from tabdit._relational.rule_texts import to_database_text, to_model_texts
from tabdit._relational.units import DatabaseRows, TableUnits
from tabdit._rules import find_rules
from tabdit._rules.series.parent_bounds import derive_parent_rules
from tabdit._rules.series.selection import find_series_rules, is_series_rule_text
from tabdit._rules.series.table import SeriesTable
from tabdit._rules.terms import make_column_term


@dataclass(frozen=True)
class ModelRows:
    """Series of `lengths` rows, or independent rows as series of length 1."""

    lengths: np.ndarray  # (series,)
    cells: np.ndarray  # (rows, columns)
    metadata: tuple[ColumnMetadata, ...]
    units: TableUnits  # of the rows
    context: Context  # of the series
    context_units: TableUnits  # of the series
    time_column: int | None = None
    unnamed_columns: frozenset[int] = frozenset()  # as in `Context`

    @cached_property
    def encoded_table(self) -> DatabaseRows:
        base_units = self.units.base_units
        return DatabaseRows(
            self.cells,
            self.lengths,
            self.context.cells,
            base_units,
            entity_persons=self.context_units.base_units,
            joint_units=self.units.make_joint_units(base_units),
        )


@dataclass(frozen=True)
class RuleRequest:
    """What decides the rules of one table's rows, besides the rows."""

    table_name: str
    texts: Sequence[str]  # those that the user lists
    should_discover: bool
    # Whether to skip the texts that do not apply. Rows without the main owner lack its columns.
    is_lenient: bool = False
    # For each model of the table's children, the columns of this table that aggregate their rows.
    child_aggregates: Sequence[Sequence[ParentAggregate]] = ()


@dataclass(frozen=True)
class ModelRules:
    row_rules: tuple[Rule, ...]
    column_order: tuple[int, ...]
    series_rules: tuple[SeriesRule, ...] = ()

    @property
    def aggregates(self) -> list[ParentAggregate]:
        return [rule for rule in self.series_rules if isinstance(rule, ParentAggregate)]

    @property
    def texts(self) -> list[str]:
        return [rule.text for rule in (*self.row_rules, *self.series_rules) if rule.text]


def is_equation(rule: Rule) -> bool:
    """Return whether `rule` bounds its column from both sides, as a formula or a lookup does."""
    return rule.base is not None or (rule.low is not None and rule.high is not None)


def _hide_columns(metadata: Sequence[ColumnMetadata], columns: frozenset[int]) -> list[ColumnMetadata]:
    """Return `metadata` with `columns` as identifiers, which rules do not name."""
    return [
        ColumnMetadata(column.name, "identifier") if index in columns else column
        for index, column in enumerate(metadata)
    ]


def _make_series_table(rows: ModelRows, rules: ModelRules) -> SeriesTable:
    return SeriesTable(
        rows.encoded_table,
        rows.encoded_table.compute_context(),
        _hide_columns(rows.metadata, rows.unnamed_columns),
        _hide_columns(rows.context.metadata, rows.context.unnamed_columns),
        time=rows.time_column,
        policy=rows.units.policy,
        row_rules=rules.row_rules,
        column_order=rules.column_order,
    )


def _find_rules_of_texts(rows: ModelRows, texts: Sequence[str], *, should_discover: bool) -> ModelRules:
    series_texts = [text for text in texts if is_series_rule_text(text)]
    row_rules, column_order = find_rules(
        rows.encoded_table,
        _hide_columns(rows.metadata, rows.unnamed_columns),
        _hide_columns(rows.context.metadata, rows.context.unnamed_columns),
        time=rows.time_column,
        requested_rules=[text for text in texts if text not in series_texts] + ["auto"] * should_discover,
        policy=rows.units.policy,
    )
    rules = ModelRules(row_rules, column_order)
    series_rules = find_series_rules(
        _make_series_table(rows, rules), series_texts, should_discover=should_discover
    )
    return replace(rules, series_rules=tuple(series_rules))


def add_target_rules(rows: ModelRows, rules: ModelRules) -> ModelRules:
    """Add the rules by which series reach the targets of `append_series_targets`, unless others decide."""
    names = [column.name for column in rows.context.metadata]
    if LENGTH_NAME not in names or rules.aggregates:
        return rules
    texts = [f"parent.`{LENGTH_NAME}` = number of rows"]
    time_rules = [rule for rule in rules.row_rules if rule.column == rows.time_column]
    if rows.time_column is not None and LAST_TIME_NAME in names and not any(map(is_equation, time_rules)):
        time_name = make_column_term(rows.metadata[rows.time_column], Cell(rows.time_column), "").name
        texts.append(f"parent.`{LAST_TIME_NAME}` = last of {time_name}")
    aggregates = find_series_rules(_make_series_table(rows, rules), texts, should_discover=False)
    return replace(rules, series_rules=(*rules.series_rules, *aggregates))


def find_model_rules(rows: ModelRows, request: RuleRequest) -> ModelRules:
    texts = to_model_texts(request.texts, rows.context)
    if request.is_lenient:
        applicable_texts: list[str] = []
        for text in texts:
            with suppress(ValueError):
                _find_rules_of_texts(rows, [*applicable_texts, text], should_discover=False)
                applicable_texts.append(text)
        texts = applicable_texts
    try:
        rules = _find_rules_of_texts(rows, texts, should_discover=request.should_discover)
    except ValueError as error:
        message = to_database_text(str(error), rows.context).replace(
            "'parent.'", "its table's name and a dot"
        )
        raise ValueError(f"Table {request.table_name!r}: {message}") from None
    row_rules = rules.row_rules
    for aggregates in request.child_aggregates:
        row_rules += derive_parent_rules(aggregates, row_rules, rules.column_order)
    return replace(rules, row_rules=row_rules)


def build_rows_spec(rows: ModelRows, rules: ModelRules, preset: Config | None) -> ModelSpec:
    table = rows.encoded_table
    builder = ProgramBuilder(
        table.compute_context(),
        table.privacy_units,
        rows.metadata,
        rows.context.metadata,
        rows.units.policy,
        preset or Config(),
        row_blocks=table.joint_units,
    )
    program = builder.build_program(rules.row_rules, rules.column_order, rows.time_column, rules.aggregates)
    spec = build_model_spec(builder, table, program)
    # A column of a distant ancestor is repeated by many series, and needs support in its own table.
    parent_vocabularies = [
        vocabulary
        if column.kind in ("category", "identifier")
        else rows.context_units.fit_vocabulary(cells, column)
        for vocabulary, column, cells in zip(
            spec.parent_vocabularies, rows.context.metadata, rows.context.cells.T, strict=True
        )
    ]
    return structs.replace(
        spec, series_rules=rules.series_rules, parent_vocabularies=tuple(parent_vocabularies)
    )
