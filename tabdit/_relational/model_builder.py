"""Divide the partitions of a database among models, and build the specification of each model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from msgspec import structs

from tabdit._config import Config
from tabdit._data.database_schema import ForeignKey
from tabdit._encoding.spec_builder import PreparedTables
from tabdit._program.series_rules import ParentAggregate
from tabdit._relational.intervals import append_series_targets, compute_last_times
from tabdit._relational.model_rows import (
    ModelRows,
    ModelRules,
    RuleRequest,
    add_target_rules,
    build_rows_spec,
    find_model_rules,
)
from tabdit._relational.partitions import list_series_keys, make_independent_rows
from tabdit._relational.real_tables import RealTable
from tabdit._relational.rows import Context, SeriesRows, append_sibling_context, build_series_context
from tabdit._relational.rule_texts import RequestedRules, qualify_rule_text, to_database_text
from tabdit._relational.siblings.columns import align_columns, get_time_metadata
from tabdit._relational.siblings.events import Sibling, merge_siblings
from tabdit._relational.siblings.grouping import group_by_clock
from tabdit._relational.spec import SeriesGroup, SeriesMember


class ModelBuilder:
    def __init__(self, tables: Mapping[str, RealTable], rules: RequestedRules, preset: Config | None) -> None:
        self.groups: list[SeriesGroup] = []
        self._tables = tables
        self._rules = rules
        self._preset = preset
        self._prepared_tables: PreparedTables = {}
        self._texts: dict[str, list[str]] = {name: [] for name in tables}
        self._child_aggregates: dict[str, list[list[ParentAggregate]]] = {name: [] for name in tables}

    def build_models(self) -> PreparedTables:
        """Return the training tables, parents first. It fills `groups`, and names the partitions' models."""
        # The aggregates of a series restrict the rows of its owner, so children come first.
        for name, table in reversed(list(self._tables.items())):
            self._add_series_models(name)
            self._add_independent_models(table)
        return dict(reversed(self._prepared_tables.items()))

    def list_rule_texts(self) -> tuple[str, ...]:
        """Return the rules of each table's largest partition, except those that name a hidden column."""
        texts = []
        for name, table in self._tables.items():
            hidden_names = [column.metadata.name for column in table.spec.hidden_columns]
            for text in (*self._texts[name], *(total.text for total in table.spec.totals)):
                if not any(hidden_name in text for hidden_name in hidden_names):
                    texts.append(qualify_rule_text(name, text))
        return tuple(dict.fromkeys(texts))

    def _is_largest_partition(self, name: str, owner: ForeignKey | None) -> bool:
        return (
            owner == max(self._tables[name].spec.partitions, key=lambda partition: partition.row_count).owner
        )

    def _find_rules(self, name: str, owner: ForeignKey | None, rows: ModelRows) -> ModelRules:
        request = RuleRequest(
            name,
            self._rules.texts_by_table[name],
            self._rules.should_discover,
            is_lenient=not self._is_largest_partition(name, owner),
            child_aggregates=self._child_aggregates[name],
        )
        return find_model_rules(rows, request)

    def _record_texts(
        self, name: str, owner: ForeignKey | None, texts: Sequence[str], context: Context
    ) -> None:
        if self._is_largest_partition(name, owner):
            self._texts[name] += [to_database_text(text, context) for text in texts]

    def _add_model(self, table_names: Sequence[str], rows: ModelRows, rules: ModelRules) -> str:
        """Return the model's name, which is valid in a `torch.nn.ModuleDict`."""
        model_name = f"[{', '.join(table_names)}]".replace(".", "_").encode(errors="replace").decode()
        while model_name in self._prepared_tables:
            model_name += "'"
        self._prepared_tables[model_name] = (rows.encoded_table, build_rows_spec(rows, rules, self._preset))
        return model_name

    def _add_independent_models(self, table: RealTable) -> None:
        name = table.spec.name
        partitions = []
        for partition in table.spec.partitions:
            owner = partition.owner
            if not partition.is_series and table.spec.metadata:
                rows = make_independent_rows(self._tables, table, owner, table.list_owned_rows(owner))
                rules = self._find_rules(name, owner, rows)
                self._record_texts(name, owner, rules.texts, rows.context)
                partition = structs.replace(partition, model_name=self._add_model([name], rows, rules))
            partitions.append(partition)
        table.spec = structs.replace(table.spec, partitions=tuple(partitions))

    def _select_series(self, key: ForeignKey) -> SeriesRows:
        table = self._tables[key.table]
        rows = table.list_owned_rows(key)
        lengths = np.bincount(table.parent_rows[key][rows], minlength=len(self._tables[key.parent].cells))
        return SeriesRows(lengths, table.cells[rows])

    def _make_sibling(self, key: ForeignKey, rows: ModelRows) -> Sibling:
        rules = self._find_rules(key.table, key, rows)
        return Sibling(key.table, rows, rules, has_listed_rules=bool(self._rules.texts_by_table[key.table]))

    def _make_series_rows(self, key: ForeignKey, series: SeriesRows, context: Context) -> ModelRows:
        table = self._tables[key.table]
        return ModelRows(
            series.lengths,
            series.cells,
            table.spec.metadata,
            table.units.select_rows(table.list_owned_rows(key)),
            context,
            self._tables[key.parent].units,
            table.spec.time_column,
            frozenset(total.parent_column for total in table.spec.totals),
        )

    def _add_series_models(self, owner_name: str) -> None:
        """Add the models of the children of a table. Each is conditioned on the siblings before it."""
        series = {key: self._select_series(key) for key in list_series_keys(self._tables, owner_name)}
        if not series:
            return
        context = build_series_context(self._tables, owner_name)
        single_row_keys = [key for key, rows in series.items() if rows.lengths.max() == 1]
        for key in single_row_keys:
            sibling = self._make_sibling(key, self._make_series_rows(key, series[key], context))
            self._add_single_table(SeriesMember(key, has_single_rows=True), sibling)
            spec = self._tables[key.table].spec
            context = append_sibling_context(context, spec, key, series[key], has_single_rows=True)

        # Later siblings add only row counts to the context, which no rule names.
        siblings = {
            key: self._make_sibling(key, self._make_series_rows(key, rows, context))
            for key, rows in sorted(series.items(), key=lambda item: len(item[1].cells))
            if key not in single_row_keys
        }
        for keys, clock_index in group_by_clock(siblings):
            members = [
                replace(siblings[key], rows=replace(siblings[key].rows, context=context)) for key in keys
            ]
            if len(keys) == 1:
                self._add_single_table(SeriesMember(keys[0], has_single_rows=False), members[0])
            else:
                self._add_event_sequence(keys, members, clock_index)
            for key in keys:
                spec = self._tables[key.table].spec
                context = append_sibling_context(context, spec, key, series[key], has_single_rows=False)

    def _add_single_table(self, member: SeriesMember, sibling: Sibling) -> None:
        key = member.key
        owner_column_count = len(self._tables[key.parent].spec.modeled_metadata)
        aggregates = [rule for rule in sibling.rules.aggregates if rule.parent_column < owner_column_count]
        self._child_aggregates[key.parent].append(aggregates)
        self._record_texts(key.table, key, sibling.rules.texts, sibling.rows.context)
        self._add_group([member], 0, sibling.rows, sibling.rules)

    def _add_event_sequence(
        self, keys: Sequence[ForeignKey], siblings: Sequence[Sibling], clock_index: int
    ) -> None:
        clock = get_time_metadata(siblings[clock_index].rows)
        aligned = align_columns([sibling.rows for sibling in siblings], clock)
        # Rules hold codes and grid indices, so they are found again where those have changed.
        siblings = [
            sibling if part.rows is sibling.rows else self._make_sibling(key, part.rows)
            for key, sibling, part in zip(keys, siblings, aligned, strict=True)
        ]
        sequence = merge_siblings(siblings, [part.common_ids for part in aligned], clock_index)
        members = []
        for key, part, columns, texts in zip(keys, aligned, sequence.columns, sequence.texts, strict=True):
            self._record_texts(key.table, key, texts, sequence.rows.context)
            members.append(SeriesMember(key, False, columns, part.category_codes))
        self._add_group(members, clock_index, sequence.rows, sequence.rules)

    def _add_group(
        self, members: Sequence[SeriesMember], clock_index: int, rows: ModelRows, rules: ModelRules
    ) -> None:
        keys = [member.key for member in members]
        last_times = None
        if rows.time_column is not None:
            owners = rows.encoded_table.entity_indices
            last_times = compute_last_times(rows.cells[:, rows.time_column], owners, len(rows.lengths))
        specs = [(key, self._tables[key.table].spec) for key in keys]
        context = append_series_targets(
            rows.context, self._tables[keys[0].parent], specs, clock_index, last_times
        )
        rows = replace(rows, context=context)
        model_name = self._add_model([key.table for key in keys], rows, add_target_rules(rows, rules))
        self.groups.append(SeriesGroup(model_name, tuple(members), clock_index))
