"""The methods of a fitted synthesizer that complete observed series."""

from typing import Any, Literal

import pandas as pd
from sklearn.utils.validation import check_is_fitted

from tabdit._arguments import check_count
from tabdit._data.table_names import DEFAULT_CHILD_NAME
from tabdit._estimators.fitted_synthesizer import FittedSynthesizer
from tabdit._nn.torch_state import use_torch_defaults
from tabdit._sampling.completion import forecast_table, impute_table
from tabdit._sampling.time_arguments import ForecastPeriod


class CompletionMixin(FittedSynthesizer):
    def impute(
        self,
        child: Any,
        parent: Any = None,
        *,
        columns: Any = None,
        method: Literal["sample", "median", "mean"] = "sample",
        random_state: Any = None,
    ) -> pd.DataFrame:
        """Impute missing values, conditionally on the observed values in each row, its series and its parent.

        Imputation respects the constraints, so a value that a constraint requires to be missing stays so.
        A missing personal name gets a surrogate only where a constraint requires a value.

        Parameters
        ----------
        child : DataFrame
            Rows with the training columns. Extra columns are passed through.
        parent : DataFrame, optional
            The parent rows of these entities, if the fit had a parent table.
        columns : list, optional
            The columns to impute. None means all except identifiers.
        method : "sample", "median" or "mean", default="sample"
            "sample" preserves the variance of the data. "median" minimizes the absolute error and "mean"
            the squared error; with both, a categorical column gets its most probable value.
        random_state : int, numpy.random.Generator or RandomState, optional
            The seed of this call, which overrides the estimator's.

        Returns
        -------
        pandas.DataFrame
            A copy of the table, with the same index, row order and observed values.
        """
        model = self._require_imputer_model("impute")
        if not isinstance(method, str) or method not in ("sample", "median", "mean"):
            raise ValueError(f"method must be 'sample', 'median' or 'mean', not {method!r}.")
        seed = self._resolve_seed(random_state)
        child, parent = self._input_format.read_tables(self._schema, {DEFAULT_CHILD_NAME: child}, parent)
        with use_torch_defaults():
            imputed = impute_table(self._schema, model, child, parent, columns, method, seed)
        return self._convert_output(imputed)

    def forecast(
        self,
        history: Any,
        parent: Any = None,
        *,
        horizon: Any = None,
        as_of: Any = None,
        end: Any = None,
        future: Any = None,
        n_draws: int = 1,
        random_state: Any = None,
    ) -> pd.DataFrame:
        """Sample the next rows of each series, as a probabilistic forecast.

        Parameters
        ----------
        history : DataFrame
            The rows so far, with the training columns.
        parent : DataFrame, optional
            The parent rows of these entities, if the fit had a parent table.
        horizon : int, str, Timedelta, DateOffset or float, optional
            An integer is the number of rows to add to each series; a constraint can still end a series
            earlier. A duration such as "30D" or "3MS", or a float for a numeric time, asks for all rows
            in that period after `as_of`, of which a series may have none.
        as_of : optional
            The time up to which `history` is complete, inclusive. New rows come after it, and a long
            inactivity before it makes them less likely. A period starts at the latest time in `history`
            by default.
        end : optional
            Instead of `horizon`, the last time to forecast, inclusive.
        future : DataFrame, optional
            Instead of `horizon`, the future rows: their keys and any known covariates. Its missing
            values, and the columns that it lacks, are sampled.
        n_draws : int, default=1
            The number of sample paths for each series.
        random_state : int, numpy.random.Generator or RandomState, optional
            The seed of this call, which overrides the estimator's.

        Returns
        -------
        pandas.DataFrame
            The child table's columns and the zero-based ``draw``, sorted by draw. With `future`, each
            draw has the rows, the row order and the index of that table.
        """
        check_is_fitted(self)
        if self._ledger is not None and future is None:
            model = self._models[self._schema.child.name]
        else:
            model = self._require_imputer_model("forecast" if self._ledger is None else "forecast(future=)")
        period = ForecastPeriod(horizon, as_of, end)
        period.check_arguments(has_future=future is not None)
        n_draws = check_count("n_draws", n_draws, min_value=1)
        seed = self._resolve_seed(random_state)
        children = {"history": history, "future": future}
        history, future, parent = self._input_format.read_tables(self._schema, children, parent)
        with use_torch_defaults():
            draws = forecast_table(self._schema, model, history, parent, period, future, n_draws, seed)
        return self._convert_output(draws)
