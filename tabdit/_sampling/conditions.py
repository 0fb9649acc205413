"""Parse the arguments that refer to a fitted model's columns: `columns`, `where` and `start`."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import numpy as np
import pandas as pd

from tabdit._codecs import ColumnCodec
from tabdit._codecs.categorical import PLACEHOLDER
from tabdit._encoding.unseen_values import mark_unseen_as_present
from tabdit._messages import format_value, suggest_label
from tabdit._program.cells import MISSING, UNKNOWN, is_finite
from tabdit._program.column_domains import ColumnDomain
from tabdit._program.model_spec import ModelSpec
from tabdit._sampling.domain_parsing import parse_interval, parse_list, suggest_category, warn_caller
from tabdit._schema.schema import Schema
from tabdit._schema.table_schema import TableSchema
from tabdit._schema.transforms.composite_time import CompositeTime
from tabdit._schema.transforms.frames import make_single_row_sources
from tabdit._schema.transforms.registry import ColumnTransform
from tabdit._schema.transforms.time_parts import to_datetimes

_START_HINT = "Pass start= to set the time of the first row, and end= to limit the last."
_PARENT_COLUMN_HINTS = {
    "where": "pass this condition to sample_parents, and its result to sample",
    "columns": "to impute a parent table, fit it as a single table",
    "column": "a parent row has no next value",
}


def select_labels_to_impute(schema: Schema, columns: Any) -> list[Hashable]:
    """Return the labels in `columns` or, if it is None, those of all columns except identifiers."""
    table = schema.child
    user_labels = table.user_labels
    identifier_labels = [
        label
        for label, metadata in zip(table.labels, table.metadata, strict=True)
        if metadata.kind == "identifier"
    ]
    if columns is None:
        return [label for label in user_labels if label not in identifier_labels]
    is_tuple_label = isinstance(columns, tuple) and columns in user_labels
    labels = [columns] if is_tuple_label or not pd.api.types.is_list_like(columns) else list(columns)
    for label in labels:
        check_child_label(schema, label, "columns")
        if label in identifier_labels:
            raise ValueError(
                f"columns names {format_value(label)}, which holds identifiers, and those "
                "cannot be imputed. Remove it, or fit with column_types that make it a category."
            )
    return labels


@dataclass
class Conditions:
    """The parsed `where` of one table. The dicts are keyed by the index of a modeled column."""

    cells: np.ndarray  # (columns,) the cells that every row has; UNKNOWN for the others
    # For the first output of a transform, the values are those of its sources, indexed by source position.
    fixed_values: dict[int, pd.Series] = field(default_factory=dict)
    domains: dict[int, ColumnDomain] = field(default_factory=dict)  # of lists and intervals
    listed_values: dict[int, pd.Series] = field(default_factory=dict)  # of lists, indexed by their cells

    def __bool__(self) -> bool:
        return bool(self.fixed_values or self.domains)

    def make_observed_cells(self, spec: ModelSpec, table: TableSchema) -> np.ndarray:
        """Return the (columns,) cells on which the model conditions."""
        is_fixed = np.isin(np.arange(len(self.cells)), list(self.fixed_values))
        return mark_unseen_as_present(spec, table.metadata, self.cells[None], is_fixed[None])[0]


def parse_where(schema: Schema, where: Any, *, is_parent: bool = False) -> Conditions:
    """Return the conditions on the child table or, with `is_parent`, on the parent table. None has none."""
    table = schema.parent if is_parent else schema.child
    conditions = Conditions(np.full(len(table.codecs), UNKNOWN))
    if not isinstance(where, Mapping | None):
        raise TypeError(f"where must be a dict such as {{'label': 1}}, not {format_value(where)}.")
    source_values = {}
    for label, condition in (where or {}).items():
        if is_parent:
            _check_parent_label(schema, label)
        else:
            check_child_label(schema, label, "where")
        column = table.get_modeled_columns([label])[0]
        codec = table.codecs[column]
        is_source = table.find_transform(label) is not None
        if column == table.time_column and not is_source:
            raise ValueError(f"where cannot set the time column {format_value(label)}. {_START_HINT}")
        values = _list_condition_values(label, condition)
        is_interval = isinstance(condition, pd.Interval) and str(condition) not in codec.metadata.labels
        if len(values) == 1 and not is_interval:
            if is_source:
                source_values[label] = values[0]
            else:
                conditions.fixed_values[column] = pd.Series(values, name=label)
                conditions.cells[column] = _encode_fixed_value(codec, conditions.fixed_values[column])
        elif is_source or codec.metadata.kind == "identifier":
            cause = "is modeled in parts, or as a part of a time" if is_source else "holds identifiers"
            raise ValueError(
                f"where takes only one value for column {format_value(label)}, which {cause}. "
                "Call the method once for each value."
            )
        elif is_interval:
            conditions.domains[column] = parse_interval(label, codec, condition)
        else:
            conditions.domains[column], conditions.listed_values[column] = parse_list(label, codec, values)
    for transform in table.transforms:
        labels = enumerate(transform.source_labels)
        if by_position := {index: source_values[label] for index, label in labels if label in source_values}:
            output_columns = table.get_output_columns(transform)
            conditions.fixed_values[output_columns[0]] = pd.Series(by_position, dtype=object)
            conditions.cells[output_columns] = _encode_fixed_sources(table, transform, by_position)
    return conditions


def _list_condition_values(label: Hashable, condition: Any) -> list[Any]:
    """Return the distinct values of a list, or a scalar or an interval as the only element."""
    is_list = pd.api.types.is_list_like(condition) and not isinstance(condition, Mapping)
    values = list(condition) if is_list else [condition]
    if not all(map(pd.api.types.is_scalar, values)):
        raise TypeError(
            f"where takes a value, a list of values or a pandas.Interval for column {format_value(label)}, "
            f"not {format_value(condition)}."
        )
    if not values:
        raise ValueError(
            f"where has an empty list for column {format_value(label)}. List at least one value."
        )
    return values[:1] if all(map(pd.isna, values)) else list(dict.fromkeys(values))


def _encode_fixed_value(codec: ColumnCodec, value: pd.Series) -> int:
    cell = int(codec.encode(value)[0])
    if cell in (UNKNOWN, codec.metadata.placeholder_code):
        warn_caller(
            f"where gives column {format_value(value.name)} the value {format_value(value[0])}, which was "
            "rare or absent in training. Every row gets it, but the other columns are not conditioned on "
            f"that value. {suggest_category(codec, value[0])}"
        )
    return cell


def check_domains(spec: ModelSpec, table: TableSchema, domains: Mapping[int, ColumnDomain]) -> None:
    """Raise for a domain of a column that is always missing, and warn for one beyond the privacy bounds."""
    for step in spec.program.steps:
        if (domain := domains.get(step.column)) is None:
            continue
        label = format_value(table.labels[step.column])
        if not step.encodings:
            raise ValueError(
                f"where restricts column {label}, but fewer than min_entities entities had a value in it, so "
                "the model cannot sample one. Pass a single value."
            )
        low, high = step.privacy_bounds or (domain.low, domain.high)
        if domain.high < low or domain.low > high:
            warn_caller(
                f"where restricts column {label} to values beyond the range that the model has learned. Rows "
                "get the nearest of them, unless a constraint determines another."
            )


def _encode_fixed_sources(
    table: TableSchema, transform: ColumnTransform, values: dict[int, Any]
) -> np.ndarray:
    """Return the (outputs,) cells that `values`, by source position, determine. Others are UNKNOWN."""
    sources = make_single_row_sources(transform, values)
    is_undetermined = transform.find_undetermined_outputs(sources)[0]
    if isinstance(transform, CompositeTime):
        _check_fixed_parts(table, transform, sources)
    outputs = transform.compute_outputs(sources, np.zeros(1, np.int64))
    codecs = [table.codecs[column] for column in table.get_output_columns(transform)]
    cells = np.concatenate([codec.encode(output) for codec, output in zip(codecs, outputs, strict=True)])
    has_number = any(
        is_finite(cell)
        for cell, codec in zip(cells, codecs, strict=True)
        if codec.metadata.kind != "category"
    )
    if len(values) == len(sources) and all(map(pd.isna, values.values())):
        return cells
    if not (has_number or is_undetermined.any() or _is_known_category(codecs[-1], cells[-1])):
        warn_caller(
            f"where gives column {format_value(sources[0].name)} the value {format_value(values[0])}, which "
            "has no format of the training data. Every row gets it, but the other columns are not "
            "conditioned on that value."
        )
    return np.where(is_undetermined, UNKNOWN, cells)


def _is_known_category(codec: ColumnCodec, cell: int) -> bool:
    labels = codec.metadata.labels[: codec.metadata.placeholder_code]
    return 0 <= cell < len(labels) and labels[cell] != PLACEHOLDER


def _check_fixed_parts(table: TableSchema, transform: CompositeTime, sources: list[pd.Series]) -> None:
    """Raise if the single values of `sources` are no valid parts, or set the whole time of the series."""
    for part, values in zip((*transform.parts, *transform.companions), sources, strict=True):
        if values.notna().all() and part.parse_values(values, table.name)[0] == MISSING:
            raise ValueError(
                f"where gives column {format_value(values.name)} the value {format_value(values[0])}, "
                f"which is no valid {part.role.replace('_', ' ')}. Pass a value like those in training."
            )
    if transform is table.time_transform and (transform.parse_parts(sources) != MISSING).all():
        raise ValueError(
            f"where cannot set all the time columns {format_value(table.time_label)}. {_START_HINT}"
        )


def parse_start(schema: Schema, start: Any) -> int:
    """Return `start` as a cell of the time column."""
    table = schema.child
    if table.time_column is None:
        raise ValueError("start needs a time column, and this model has none. Name one in fit(time=...).")
    codec = table.codecs[table.time_column]
    transform = table.time_transform
    try:
        times = (
            _combine_start_parts(transform, start) if transform else pd.Series([start], name=table.time_label)
        )
        cell = codec.encode(times)[0]
    except ValueError:
        cell = UNKNOWN
    if not is_finite(cell):
        raise ValueError(
            f"start={start!r} is not a time, or is ambiguous. Pass a value like those in column "
            f"{table.time_label!r}; a date can be written as '2024-12-31'."
        )
    # Encoding clips a time to the range of the dtype, so a cell at either end was out of range.
    if codec.metadata.kind == "time" and cell in (codec.metadata.representable_range or ()):
        raise ValueError(
            f"start={start!r} lies outside the times that column {table.time_label!r} can hold in its "
            "dtype. Choose a start nearer to the training times."
        )
    return int(cell)


def _combine_start_parts(transform: CompositeTime, start: Any) -> pd.Series:
    """Return `start` as one time. It is a time, a value of the first part, or a mapping or list of parts."""
    labels = transform.source_labels[: len(transform.parts)]
    if isinstance(start, Mapping | pd.Series):
        values = {labels.index(label): value for label, value in start.items()}
    else:
        values = dict(enumerate(start if isinstance(start, list | tuple) else [start]))
    known_parts = transform.find_known_parts(make_single_row_sources(transform, values))
    is_parsed = np.count_nonzero(known_parts.numbers != MISSING) == len(values)
    has_time_of_day = isinstance(start, datetime | np.datetime64) or ":" in str(start)
    if pd.api.types.is_scalar(start) and (has_time_of_day or not is_parsed):
        return pd.Series([start])
    return to_datetimes(known_parts.compute_extreme_instants(is_latest=False)).where([is_parsed])


def check_child_label(schema: Schema, label: Any, parameter_name: str) -> None:
    labels = schema.child.user_labels
    if not isinstance(label, Hashable):
        raise TypeError(f"{parameter_name} takes column labels, not {format_value(label)}.")
    if label in labels:
        return
    if label in [*schema.child.key_labels, *schema.parent.user_labels]:
        raise ValueError(
            f"{parameter_name} names {format_value(label)}, which belongs to the parent rows. It takes only "
            f"columns of the child table; {_PARENT_COLUMN_HINTS[parameter_name]}."
        )
    raise ValueError(
        f"{parameter_name} names {format_value(label)}, which the model was not fitted on. "
        f"{suggest_label(label, labels)}"
    )


def _check_parent_label(schema: Schema, label: Any) -> None:
    labels = schema.parent.user_labels
    if label in labels:
        return
    if label in schema.child.key_labels:
        problem = "is the key, of which sample_parents generates new values."
    elif label in schema.child.user_labels:
        problem = "belongs to the child table. Pass this condition to sample."
    else:
        hint = suggest_label(label, labels) if labels else "The fit had no parent columns."
        problem = f"the model was not fitted on. {hint}"
    raise ValueError(f"where names {format_value(label)}, which {problem}")
