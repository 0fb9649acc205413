"""Build specifications for an out-of-core table on a subsample, which grows by their counterexamples."""

from collections.abc import Callable

import numpy as np

from tabdit._config import Config
from tabdit._data.encoded import EncodedTable, TableSubsample
from tabdit._data.store import iter_blocks
from tabdit._data.subsampling import RowSubsampler, compute_max_in_memory_rows
from tabdit._encoding.counterexamples import CounterexampleSearch
from tabdit._encoding.length_classes import refit_length_classes
from tabdit._encoding.spec_builder import PreparedTables, split_encoded_tables
from tabdit._privacy.policy import PrivacyPolicy
from tabdit._schema.schema import Schema


def build_specs_out_of_core(
    schema: Schema,
    child_table: EncodedTable,
    policy: PrivacyPolicy,
    preset: Config | None,
    build_specs: Callable[[EncodedTable], PreparedTables],
) -> PreparedTables:
    """Return the privacy bounds, tokens, rules and lengths that `build_specs` gives for the full table."""
    tables = split_encoded_tables(schema, child_table)
    searches = {
        name: CounterexampleSearch(table, schema.get_table(name).metadata, policy)
        for name, table in tables.items()
    }
    subsample_rows = {name: _draw_subsample_rows(table) for name, table in tables.items()}
    while True:
        entity_indices = [table.get_entity_indices(subsample_rows[name]) for name, table in tables.items()]
        entities = np.unique(np.concatenate(entity_indices))
        child_rows = subsample_rows[schema.child.name]
        prepared_tables = build_specs(TableSubsample.from_table(child_table, child_rows, entities))
        specs = {name: spec for name, (_, spec) in prepared_tables.items()}
        del prepared_tables  # frees the subsample before the pass over the full table
        counterexamples = {
            name: search.find_counterexamples(specs[name], subsample_rows[name])
            for name, search in searches.items()
        }
        if not any(len(rows) for rows in counterexamples.values()):
            break
        for name, rows in counterexamples.items():
            subsample_rows[name] = np.union1d(subsample_rows[name], rows)
    return {
        name: (table, refit_length_classes(specs[name], table, policy, preset))
        for name, table in tables.items()
    }


def _draw_subsample_rows(table: EncodedTable) -> np.ndarray:
    """Return the ascending row indices of a subsample that fits in memory."""
    subsampler = RowSubsampler(table.lengths, compute_max_in_memory_rows(table.row_width))
    series_starts = table.series_starts
    selected_rows = []
    for block in iter_blocks(*table.cells.shape):
        rows = np.arange(block.start, block.stop)
        entity_indices = table.get_entity_indices(rows)
        positions = rows - series_starts[entity_indices]
        selected_rows.append(rows[subsampler.select_rows(entity_indices, positions)])
    return np.concatenate(selected_rows)
