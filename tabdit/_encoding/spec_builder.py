"""Build each table's model specification from its integer cells and its rules."""

from collections.abc import Sequence
from itertools import chain
from typing import Literal

from msgspec.structs import replace

from tabdit._config import Config
from tabdit._data.encoded import EncodedTable
from tabdit._encoding.calendar_effects import add_calendar_digits
from tabdit._encoding.censoring import fit_censoring
from tabdit._encoding.dense_selection import select_dense_columns
from tabdit._encoding.fields import fit_fields
from tabdit._encoding.length_classes import fit_configured_classes, make_end_of_series_field
from tabdit._encoding.paper_encodings import fit_paper_encoding
from tabdit._encoding.program_builder import ProgramBuilder
from tabdit._encoding.vocabularies import fit_categorical_vocabulary, fit_numeric_vocabulary
from tabdit._privacy.policy import PrivacyPolicy
from tabdit._program.cells import is_finite
from tabdit._program.column_metadata import ColumnMetadata
from tabdit._program.executor import Program
from tabdit._program.expressions import Constant
from tabdit._program.field_encodings import DeltaEncoding, FieldEncoding
from tabdit._program.model_spec import ModelSpec
from tabdit._program.rule import Rule, find_referenced_cells
from tabdit._program.series_rules import ParentAggregate, SeriesRule
from tabdit._program.standardization import SeriesScaling
from tabdit._program.vocabulary import Vocabulary
from tabdit._rules import find_rules, split_requested_rules
from tabdit._rules.series.parent_bounds import derive_parent_rules
from tabdit._rules.series.selection import find_series_rules, is_series_rule_text
from tabdit._rules.series.table import SeriesTable
from tabdit._rules.standardization import find_scalings
from tabdit._schema.schema import Schema

# By table name, in topological order, the cells and the specification of each table that has a model.
PreparedTables = dict[str, tuple[EncodedTable, ModelSpec]]


def split_encoded_tables(schema: Schema, child_table: EncodedTable) -> dict[str, EncodedTable]:
    """Return the cells of each table that gets a model, by name and in topological order.

    `child_table` carries the cells of its parent table, which gets a model only if it has non-key columns.
    """
    encoded_tables = {}
    for table in schema.tables:
        if table.name == schema.child.name:
            encoded_tables[table.name] = child_table
        elif table.codecs:
            encoded_tables[table.name] = EncodedTable.from_rows(child_table.parents, child_table.entity_units)
    return encoded_tables


def build_table_specs(
    schema: Schema,
    child_table: EncodedTable,
    requested_rules: Literal["auto"] | Sequence[str] | None,
    policy: PrivacyPolicy,
    preset: Config | None = None,
) -> PreparedTables:
    """Find each table's rules, and build its model specification."""
    config = preset or Config()
    # As published, each row's date is decoded independently, so time order is a rule like any other.
    has_independent_dates = config.decoder == "transformer" and config.dates == "calendar"
    is_time_monotonic = requested_rules is not None or not has_independent_dates

    should_discover, texts = split_requested_rules(requested_rules)
    scalings = list(find_scalings(child_table, schema.child.metadata))
    scaling_texts = {scaling.text for scaling in scalings}
    scalings = [scaling for scaling in scalings if should_discover or scaling.text in texts]
    series_texts = [text for text in texts if is_series_rule_text(text)]
    row_texts = [text for text in texts if text not in {*scaling_texts, *series_texts}]
    if should_discover:
        row_texts.append("auto")

    # A table's series rules restrict the rows of its parent table, so children come first.
    prepared_tables = {}
    aggregates: list[ParentAggregate] = []
    for name, encoded_table in reversed(split_encoded_tables(schema, child_table).items()):
        table = schema.get_table(name)
        metadata = table.metadata
        context_columns = schema.get_context_columns(table)
        rules, column_order = find_rules(
            encoded_table,
            metadata,
            context_columns,
            time=table.time_column,
            requested_rules=row_texts,
            policy=policy,
            table_name=name,
        )
        rules += derive_parent_rules(aggregates, rules, column_order)
        builder = ProgramBuilder(
            encoded_table.compute_context(),
            encoded_table.privacy_units,
            metadata,
            context_columns,
            policy,
            config,
            is_time_monotonic,
            encoded_table.make_row_blocks(policy),
        )
        series_rules: list[SeriesRule] = []
        if encoded_table is child_table:
            series_table = SeriesTable(
                encoded_table,
                builder.context,
                metadata,
                context_columns,
                time=table.time_column,
                policy=policy,
                row_rules=rules,
                column_order=column_order,
            )
            series_rules = find_series_rules(series_table, series_texts, should_discover=should_discover)
        aggregates = [rule for rule in series_rules if isinstance(rule, ParentAggregate)]
        program = builder.build_program(rules, column_order, table.time_column, aggregates)
        spec = replace(build_model_spec(builder, encoded_table, program), series_rules=tuple(series_rules))
        if encoded_table is child_table:
            spec = replace(spec, scalings=_select_compatible_scalings(scalings, rules, spec))
            spec = replace(spec, dense_columns=select_dense_columns(builder, encoded_table, spec))
            spec = replace(spec, allows_splicing=config.decoder == "recurrent" and _can_splice_series(spec))
        prepared_tables[name] = (encoded_table, spec)
    return dict(reversed(prepared_tables.items()))


def _can_splice_series(spec: ModelSpec) -> bool:
    """Return whether the time has a constant step, and no rule reads another column's earlier rows."""
    time_column = spec.program.time_column
    deltas = spec.time_delta_vocabulary
    if spec.series_rules or (deltas is not None and deltas.low != deltas.high):
        return False
    for step in spec.program.steps:
        if step.column == time_column and step.presence_field is not None:
            return False
        for cell in chain.from_iterable(map(find_referenced_cells, step.rules)):
            if cell.source in ("previous", "latest") and cell.column != time_column:
                return False
    return True


def _select_compatible_scalings(
    scalings: Sequence[SeriesScaling], rules: Sequence[Rule], spec: ModelSpec
) -> tuple[SeriesScaling, ...]:
    """Return the scalings of the columns that no rule involves, since rescaling would violate the rule."""
    constrained_columns = {spec.program.time_column, *(rule.column for rule in spec.parent_aggregates)}
    for rule in rules:
        constrained_columns.add(rule.column)
        constrained_columns |= {
            cell.column for cell in find_referenced_cells(rule) if cell.source != "parent"
        }
    return tuple(scaling for scaling in scalings if scaling.column not in constrained_columns)


def build_model_spec(builder: ProgramBuilder, table: EncodedTable, program: Program) -> ModelSpec:
    policy = builder.policy
    config = builder.config
    time_column = program.time_column
    length_classes = fit_configured_classes(table, policy, config)
    uses_copy_attention = config.recall and length_classes.max_lengths[-1] > 1
    fields = fit_fields(builder, program, uses_copy_attention=uses_copy_attention)
    fields = add_calendar_digits(fields, program)
    parent_vocabularies, parent_encodings = _fit_parent_fields(table, builder.parent_metadata, policy, config)
    spec = ModelSpec(
        program,
        fields=(*fields, make_end_of_series_field(length_classes)),
        length_classes=length_classes,
        parent_vocabularies=parent_vocabularies,
        time_delta_vocabulary=None if time_column is None else _fit_time_deltas(builder, time_column),
        parent_encodings=parent_encodings,
    )
    # Only the recurrent decoder can continue a series.
    if config.decoder != "recurrent":
        return spec
    return replace(spec, censoring=fit_censoring(spec, table.full_table, policy))


def _fit_time_deltas(builder: ProgramBuilder, time_column: int) -> Vocabulary:
    """Return the vocabulary of the time deltas between consecutive rows."""
    times = builder.context.row[:, time_column]
    previous_times = builder.context.previous[:, time_column]
    has_delta = is_finite(times) & is_finite(previous_times)
    privacy_units = builder.column_privacy_units[time_column][has_delta]
    return fit_numeric_vocabulary((times - previous_times)[has_delta], privacy_units, builder.policy)


def _fit_parent_fields(
    table: EncodedTable, parent_metadata: Sequence[ColumnMetadata], policy: PrivacyPolicy, config: Config
) -> tuple[tuple[Vocabulary, ...], tuple[FieldEncoding, ...]]:
    """Return the vocabularies and encodings of the parent columns of `table`.

    The encodings are empty if every column is a single field.
    """
    vocabularies: list[Vocabulary] = []
    encodings: list[FieldEncoding] = []
    for cells, metadata in zip(table.parents.T, parent_metadata, strict=True):
        codes = cells[is_finite(cells)]
        privacy_units = table.entity_units[is_finite(cells)]
        delta_encoding = DeltaEncoding(Constant(0), len(vocabularies))
        if fitted := fit_paper_encoding(config, metadata, delta_encoding, codes, privacy_units, policy):
            paper_encoding, paper_vocabularies = fitted
            encodings.append(paper_encoding)
            vocabularies += paper_vocabularies
            continue
        encodings.append(delta_encoding)
        if metadata.kind in ("category", "identifier"):
            vocabularies.append(fit_categorical_vocabulary(codes))
        else:
            vocabularies.append(fit_numeric_vocabulary(codes, privacy_units, policy))
    if len(vocabularies) == len(encodings):
        return tuple(vocabularies), ()
    return tuple(vocabularies), tuple(encodings)
