"""The methods of a fitted synthesizer that sample new entities and series."""

from collections.abc import Iterator, Mapping
from numbers import Number
from typing import Any

import pandas as pd
from sklearn.utils.validation import check_is_fitted

from tabdit._arguments import check_count
from tabdit._estimators.fitted_synthesizer import FittedSynthesizer
from tabdit._estimators.output_container import convert_output
from tabdit._estimators.parameters import EstimatorParameters, check_n_jobs
from tabdit._sampling.capacity import MAX_ENTITIES, MAX_LENGTH
from tabdit._sampling.conditions import check_domains, parse_start, parse_where
from tabdit._sampling.generation import SamplingOptions
from tabdit._sampling.table_sampler import TableSampler
from tabdit._sampling.time_arguments import parse_end


class SamplingMixin(FittedSynthesizer):
    def sample(
        self,
        parents_or_n: Any,
        *,
        length: int | None = None,
        start: Any = None,
        end: Any = None,
        where: Mapping[Any, Any] | None = None,
        random_state: Any = None,
    ) -> pd.DataFrame:
        """Sample one series for each parent row, or for each of n new entities.

        Parameters
        ----------
        parents_or_n : DataFrame or int
            Parent rows, real or synthetic, whose primary keys become the foreign keys of the series. An
            integer means the parents that `sample_parents` returns for the same seed or, for a single
            table, the number of rows.
        length : int, optional
            The number of rows in each series. A constraint can still end a series earlier.
        start : optional
            The time of each series' first row.
        end : optional
            The last time to sample, which may lie after the training data. Series run until then unless
            they stop on their own, and one that would start later has no rows.
        where : dict, optional
            Conditional sampling: for each column, the value that every row has, a list of values or a
            `pandas.Interval`, such as ``{"label": 1, "amount": pd.Interval(10, 50)}``. The other columns
            are sampled conditionally on them.
        random_state : int, numpy.random.Generator or RandomState, optional
            The seed of this call, which overrides the estimator's.

        Returns
        -------
        pandas.DataFrame
            The child table's columns, in the same order and dtypes. Each series is in time order.
        """
        sampler = self._make_sampler(random_state, length, start, end, where)
        return self._convert_output(sampler.sample_table(self._read_parents(parents_or_n)))

    def sample_batches(
        self,
        parents_or_n: Any,
        *,
        batch_rows: int = 100_000,
        length: int | None = None,
        start: Any = None,
        end: Any = None,
        where: Mapping[Any, Any] | None = None,
        random_state: Any = None,
    ) -> Iterator[pd.DataFrame]:
        """Yield the result of `sample` in batches of whole series, with bounded memory.

        Parameters
        ----------
        parents_or_n : DataFrame or int
        batch_rows : int, default=100_000
            The approximate number of rows in a batch.
        length, start, end, where, random_state : optional
            As in `sample`.

        Yields
        ------
        pandas.DataFrame
            The next batch. Its index continues from the previous batch.
        """
        sampler = self._make_sampler(random_state, length, start, end, where)
        batch_rows = check_count("batch_rows", batch_rows, min_value=1)
        batches = sampler.sample_batches(self._read_parents(parents_or_n), batch_rows)
        container = self._get_output_container()
        return (convert_output(batch, container) for batch in batches)

    def sample_parents(
        self, n: int, *, where: Mapping[Any, Any] | None = None, random_state: Any = None
    ) -> pd.DataFrame:
        """Sample n parent rows with new primary keys. Pass them to `sample` to get their series.

        Parameters
        ----------
        n : int
        where : dict, optional
            Conditions on parent columns, as in `sample`. The other columns are sampled conditionally on them.
        random_state : int, numpy.random.Generator or RandomState, optional
            The seed of this call, which overrides the estimator's.

        Returns
        -------
        pandas.DataFrame
            The parent table's columns; only the key if the fit had no parent table.
        """
        sampler = self._make_sampler(random_state)
        if not self._schema.child.has_key:
            raise ValueError("This model was fitted without a key, so it has no parents. Call sample(n).")
        n = check_count("n", n, min_value=0, max_value=MAX_ENTITIES)
        parents = sampler.sample_matching_parents(n, parse_where(self._schema, where, is_parent=True))
        return self._convert_output(self._input_format.restore_parent_table(parents))

    def _read_parents(self, parents_or_n: Any) -> Any:
        if isinstance(parents_or_n, Number):
            return parents_or_n
        return self._input_format.read_tables(self._schema, {}, parents_or_n)[0]

    def _make_sampler(
        self, random_state: Any, length: Any = None, start: Any = None, end: Any = None, where: Any = None
    ) -> TableSampler:
        check_is_fitted(self)
        parameters = EstimatorParameters.from_arguments(self.get_params())
        schema = self._schema
        seed = self._resolve_seed(random_state)
        options = SamplingOptions(seed, parameters.guidance, parameters.sampling_steps)
        if length is not None:
            if not schema.child.is_series:
                raise ValueError(
                    f"length={length!r} requires series, but this model was fitted on independent rows. "
                    "Omit length, or fit with key= or time=."
                )
            options.length = check_count("length", length, min_value=1, max_value=MAX_LENGTH)
        if start is not None:
            options.start = parse_start(schema, start)
        if end is not None:
            options.end = parse_end(schema, end, options.start)
        conditions = parse_where(schema, where)
        if conditions:
            spec = self._require_imputer_model("where").spec
            check_domains(spec, schema.child, conditions.domains)
            options.where = conditions.make_observed_cells(spec, schema.child)
        return TableSampler(schema, self._models, options, conditions, check_n_jobs(self.n_jobs))
