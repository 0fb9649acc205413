"""The methods of a fitted synthesizer that return probabilities instead of samples."""

from typing import Any, Literal

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from tabdit._arguments import check_count
from tabdit._data.table_names import DEFAULT_CHILD_NAME
from tabdit._estimators.fitted_synthesizer import FittedSynthesizer
from tabdit._nn.model import TableModel
from tabdit._nn.torch_state import use_torch_defaults
from tabdit._sampling.ranking import rank_next_values
from tabdit._sampling.replay import check_recurrent_decoder
from tabdit._sampling.scoring import score_table


class PredictionMixin(FittedSynthesizer):
    def score_samples(
        self, child: Any, parent: Any = None, *, by: Literal["row", "cell"] = "row"
    ) -> pd.Series | pd.DataFrame:
        """Return each row's log-likelihood, given its parent and the rows before it. Anomalies score low.

        Scores are finite. A cell that the model cannot generate, because it violates a constraint, lies
        beyond the privacy bounds or is an unseen category, scores -25 or less.

        Parameters
        ----------
        child : DataFrame
            Rows with the training columns, in any order. Pass each series from its first row on.
        parent : DataFrame, optional
            The parent rows of these entities, if the fit had a parent table.
        by : "row" or "cell", default="row"
            "cell" splits each row's score among its columns, to show which one is unlikely.

        Returns
        -------
        pandas.Series or pandas.DataFrame
            Natural logarithms, on the index of `child`. With "cell", there is one column for each
            non-key column, and they sum to the row's score.
        """
        model = self._require_recurrent_model("score_samples")
        if not isinstance(by, str) or by not in ("row", "cell"):
            raise ValueError(f"by must be 'row' or 'cell', not {by!r}.")
        child, parent = self._input_format.read_tables(self._schema, {DEFAULT_CHILD_NAME: child}, parent)
        with use_torch_defaults():
            scores = score_table(self._schema, model, child, parent)
        if by == "cell":
            return self._convert_output(scores)
        return scores.sum(axis=1, skipna=False).rename("log_likelihood")

    def predict_next(
        self,
        history: Any,
        parent: Any = None,
        *,
        column: Any,
        k: int = 10,
        exclude_seen: Literal["auto"] | bool = "auto",
    ) -> pd.DataFrame:
        """Return the most likely values of `column` in the row that follows each series.

        This recommends items, and predicts the next activity in an event log. The next row's other
        columns are unknown, so they are marginalized.

        Parameters
        ----------
        history : DataFrame
            The rows so far, with the training columns.
        parent : DataFrame, optional
            The parent rows of these entities, if the fit had a parent table.
        column : hashable
            A categorical column, or a numeric one with few values.
        k : int, default=10
            The maximum number of values for each series. Those that a constraint excludes are left out,
            so a series that has ended gets none.
        exclude_seen : "auto" or bool, default="auto"
            Whether to leave out the values in a series' history, and condition the probabilities on that.
            "auto" does so if `rules_` says that the column never repeats within a series.

        Returns
        -------
        pandas.DataFrame
            The key, `column`, the one-based ``rank`` and the ``probability``, by series and rank. A missing
            value and the placeholder of rare categories are never listed, but keep their probability.
        """
        model = self._require_recurrent_model("predict_next")
        k = check_count("k", k, min_value=1)
        is_auto = isinstance(exclude_seen, str) and exclude_seen == "auto"
        if not is_auto and not isinstance(exclude_seen, bool | np.bool_):
            raise ValueError(f"exclude_seen must be 'auto', True or False, not {exclude_seen!r}.")
        should_exclude = None if is_auto else bool(exclude_seen)
        history, parent = self._input_format.read_tables(self._schema, {"history": history}, parent)
        with use_torch_defaults():
            ranking = rank_next_values(self._schema, model, history, parent, column, k, should_exclude)
        return self._convert_output(ranking)

    def _require_recurrent_model(self, feature_name: str) -> TableModel:
        check_is_fitted(self)
        model = self._models[self._schema.child.name]
        check_recurrent_decoder(model, feature_name)
        return model
