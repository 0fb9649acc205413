"""The fitted state of a synthesizer, which its groups of public methods share."""

from typing import Any

import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from tabdit._arguments import draw_seed
from tabdit._estimators.input_format import InputFormat
from tabdit._estimators.output_container import SetOutputMixin, convert_output
from tabdit._nn.model import TableModel
from tabdit._privacy.accounting import LedgerEntry
from tabdit._schema.schema import Schema


class FittedSynthesizer(SetOutputMixin, BaseEstimator):
    n_jobs: int | None
    random_state: Any
    _schema: Schema
    _input_format: InputFormat
    _models: Any  # a ModuleDict of TableModel, by table name
    _ledger: tuple[LedgerEntry, ...] | None  # None unless the fit was differentially private

    def _convert_output(self, frame: pd.DataFrame) -> Any:
        return convert_output(frame, self._get_output_container())

    def _resolve_seed(self, random_state: Any) -> int:
        return draw_seed(self.random_state if random_state is None else random_state)

    def _require_imputer_model(self, feature_name: str) -> TableModel:
        """Return the child table's model, or raise if it has no imputer."""
        check_is_fitted(self)
        model = self._models[self._schema.child.name]
        if self._ledger is not None:
            raise ValueError(
                f"{feature_name} is not available after a fit with epsilon. Fit a second model, "
                "without epsilon, on a sample of this one: it has the same guarantee."
            )
        if not model.config.foresight:
            raise ValueError(
                f"{feature_name} needs a model that is trained to condition on observed values, but this "
                "one's preset has foresight=False, as the paper's does. Fit again with the default preset."
            )
        return model
