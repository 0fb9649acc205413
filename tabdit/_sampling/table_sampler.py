"""Sample DataFrames of series for parent rows or new entities: at once or in batches, on any workers."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed, effective_n_jobs

from tabdit._arguments import check_count
from tabdit._decoding.merging import merge_fixed_values, merge_listed_values
from tabdit._decoding.sources import merge_fixed_sources
from tabdit._decoding.tables import decode_child_table, decode_parent_table
from tabdit._encoding.parents import ParentRows, encode_parents, generate_entities
from tabdit._encoding.unseen_values import mark_unseen_parents_as_present
from tabdit._nn.model import TableModel
from tabdit._program.column_domains import restrict_spec
from tabdit._sampling.capacity import MAX_ENTITIES, check_output_size, estimate_series_length
from tabdit._sampling.conditional_rows import sample_conditional_rows
from tabdit._sampling.conditions import Conditions, check_domains
from tabdit._sampling.generation import SamplingOptions, sample_series
from tabdit._sampling.partial_times import sample_with_fixed_parts
from tabdit._sampling.period_sampling import estimate_requested_length
from tabdit._schema.references import Population
from tabdit._schema.schema import Schema
from tabdit._schema.table_schema import TableSchema

_MAX_STREAMED_ENTITIES = 10**10

# The (entities,) series lengths and the (rows, columns) cells.
SampledSeries = tuple[np.ndarray, np.ndarray]
# Returns the entities from a start index up to a stop index.
_EntityLoader = Callable[[int, int], ParentRows]


@dataclass
class TableSampler:
    schema: Schema
    models: Any  # a ModuleDict of TableModel, by table name
    options: SamplingOptions
    conditions: Conditions  # on the child table
    n_jobs: int | None

    @property
    def _child_model(self) -> TableModel:
        """The child table's model. A copy shares its weights, and has the domains of `where` as rules."""
        model = self.models[self.schema.child.name]
        if self.conditions.domains:
            model = copy.copy(model)
            model.spec = restrict_spec(model.spec, self.conditions.domains)
        return model

    def sample_table(self, parents_or_n: Any) -> pd.DataFrame:
        population, load_entities = self._resolve_entities(parents_or_n, MAX_ENTITIES)
        entity_count = population.count
        spec = self._child_model.spec
        check_output_size(spec, entity_count, estimate_requested_length(spec, self.options))
        parents = load_entities(0, entity_count)
        shard_size = max(-(-entity_count // effective_n_jobs(self.n_jobs)), 1)
        # Without entities, one empty shard gives arrays of the right shape.
        shard_starts = range(0, max(entity_count, 1), shard_size)
        results = self._sample_in_parallel([parents[start : start + shard_size] for start in shard_starts])
        lengths = np.concatenate([shard_lengths for shard_lengths, _ in results])
        cells = np.concatenate([shard_cells for _, shard_cells in results])
        return self._decode_series(parents, (lengths, cells), population)

    def sample_batches(self, parents_or_n: Any, batch_rows: int) -> Iterator[pd.DataFrame]:
        """Return an iterator of batches. Invalid arguments raise here, before the first iteration."""
        population, load_entities = self._resolve_entities(parents_or_n, _MAX_STREAMED_ENTITIES)
        spec = self._child_model.spec
        length = estimate_requested_length(spec, self.options)
        batch_size = max(int(batch_rows / estimate_series_length(spec, length)), 1)
        check_output_size(spec, min(batch_size, population.count), length)
        return self._iter_batches(population, load_entities, batch_size)

    def sample_parents(self, stop: int, start: int = 0, entity_count: int | None = None) -> pd.DataFrame:
        """Return the rows `start:stop` of a new parent table that has `entity_count` rows in all."""
        seed = self.options.seed
        cells = np.zeros((stop - start, 0), np.int64)
        if self.schema.parent.name in self.models:
            model = self.models[self.schema.parent.name]
            check_output_size(model.spec, stop - start, None)
            # The complement of the seed makes a parent's noise independent of its series' noise.
            parent_options = SamplingOptions(~seed, sampling_steps=self.options.sampling_steps)
            _, cells = sample_series(model, cells, np.arange(start, stop), parent_options)
        frame = decode_parent_table(self.schema, cells, seed, first_entity=start, count=entity_count)
        return self.schema.parent.restore_user_columns(frame)

    def sample_matching_parents(self, entity_count: int, conditions: Conditions) -> pd.DataFrame:
        """Return a new parent table whose rows satisfy `conditions`."""
        if not conditions:
            return self.sample_parents(entity_count)
        table = self.schema.parent
        model = self.models[table.name]
        seed = self.options.seed
        check_domains(model.spec, table, conditions.domains)
        check_output_size(model.spec, entity_count, None)
        fixed_cells = conditions.make_observed_cells(model.spec, table)
        cells = sample_conditional_rows(model, fixed_cells, conditions.domains, entity_count, seed)
        frame = decode_parent_table(self.schema, cells, seed)
        return _restore_conditioned_columns(table, frame, cells, conditions)

    def _iter_batches(
        self, population: Population, load_entities: _EntityLoader, batch_size: int
    ) -> Iterator[pd.DataFrame]:
        """Yield the non-empty batches of `batch_size` entities."""
        entity_count = population.count
        # Each round has one batch per worker, which bounds memory if the consumer is slow.
        round_size = batch_size * effective_n_jobs(self.n_jobs)
        row_count = 0
        for round_start in range(0, entity_count, round_size):
            starts = range(round_start, min(round_start + round_size, entity_count), batch_size)
            batches = [load_entities(start, min(start + batch_size, entity_count)) for start in starts]
            results = self._sample_in_parallel(batches)
            for start, parents, series in zip(starts, batches, results, strict=True):
                frame = self._decode_series(parents, series, population, start, row_count)
                if len(frame):
                    yield frame
                row_count += len(frame)

    def _resolve_entities(self, parents_or_n: Any, max_count: int) -> tuple[Population, _EntityLoader]:
        """Return the population of all entities, and a function that loads a range of them."""
        if not isinstance(parents_or_n, Number):
            parents = encode_parents(self.schema, parents_or_n)
            return parents.population, lambda start, stop: parents[start:stop]

        entity_count = check_count("n", parents_or_n, min_value=0, max_value=max_count)

        def sample_entities(start: int, stop: int) -> ParentRows:
            if self.schema.parent.name in self.models:
                return encode_parents(self.schema, self.sample_parents(stop, start, entity_count))
            return generate_entities(self.schema, stop - start, self.options.seed, first_entity=start)

        return Population(entity_count, {}), sample_entities

    def _sample_in_parallel(self, shards: list[ParentRows]) -> list[SampledSeries]:
        model = self._child_model
        context_columns = self.schema.get_context_columns(self.schema.child)
        sample_shard = partial(
            sample_with_fixed_parts, self.schema.child, self.conditions.fixed_values, model
        )
        tasks = []
        for shard in shards:
            parent_cells = mark_unseen_parents_as_present(model.spec, context_columns, shard.cells)
            tasks.append(delayed(sample_shard)(parent_cells, shard.key_hashes, self.options))
        return Parallel(self.n_jobs, max_nbytes=None)(tasks)

    def _decode_series(
        self,
        parents: ParentRows,
        series: SampledSeries,
        population: Population,
        first_entity: int = 0,
        first_row: int = 0,
    ) -> pd.DataFrame:
        lengths, cells = series
        frame = decode_child_table(
            self.schema,
            parents,
            lengths,
            cells,
            self.options.seed,
            first_entity=first_entity,
            first_row=first_row,
            population=population,
        )
        frame.index += first_row
        return _restore_conditioned_columns(self.schema.child, frame, cells, self.conditions)


def _restore_conditioned_columns(
    table: TableSchema, frame: pd.DataFrame, cells: np.ndarray, conditions: Conditions
) -> pd.DataFrame:
    """Return the user's columns of the decoded (rows, columns) `cells`, with the exact values of `where`."""
    output_columns = table.output_columns
    fixed_values = conditions.fixed_values.items()
    merge_fixed_values(
        table, frame, {column: value for column, value in fixed_values if column not in output_columns}
    )
    merge_listed_values(table, frame, cells, conditions.listed_values)
    frame = table.restore_user_columns(frame)
    merge_fixed_sources(table, frame, conditions.fixed_values)
    return frame
