"""Rebalance the classes of a table with synthetic rows."""

from collections.abc import Hashable, Mapping, Sequence
from time import perf_counter
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.sparse import issparse
from scipy.stats import rankdata
from sklearn.base import BaseEstimator, OneToOneFeatureMixin
from sklearn.ensemble import RandomForestClassifier

from tabdit._arguments import check_count, draw_seed
from tabdit._config import Config
from tabdit._data.inputs import to_dataframe
from tabdit._data.table_arguments import read_table_arguments
from tabdit._estimators.output_container import SetOutputMixin, convert_output
from tabdit._estimators.parameters import EstimatorParameters
from tabdit._estimators.parsed_columns import format_text_columns, infer_shared_types, parse_text_columns
from tabdit._estimators.sampling_strategy import count_rows_to_add
from tabdit._estimators.synthesizer import TabDiTSynthesizer
from tabdit._nn.device import choose_device
from tabdit._sampling.capacity import MAX_ENTITIES
from tabdit._schema.schema import Schema
from tabdit._training.distributed import DistributedContext

_CANDIDATES_PER_ROW = 4
_FOREST_ROWS_PER_CLASS = 30_000
_FOREST_TREE_COUNT = 50
_FOREST_MIN_LEAF_ROWS = 3
# Keeps candidates of probability 0 selectable, for when too few others exist.
_MIN_CANDIDATE_WEIGHT = 1e-12


class Oversampler(SetOutputMixin, OneToOneFeatureMixin, BaseEstimator):
    """Oversample the minority classes of a table with synthetic rows, as an imbalanced-learn sampler.

    The table may have missing values, and new rows satisfy the constraints found in their class. The
    result contains the real rows, including any PII, so no privacy threshold applies: rare categories and
    extreme values are learned too.

    Parameters
    ----------
    sampling_strategy : str, float, dict or callable, default="auto"
        As in imbalanced-learn. "auto" (or "not majority"), "minority", "not minority" and "all" select
        the classes that are oversampled to the size of the largest. A float is the ratio of minority to
        majority rows, for two classes. A dict gives the row count of each class, including its real
        rows, and a callable returns such a dict from y.
    selective : bool, default=True
        Whether to sample four candidates for each new row, and favor those that a random forest fitted
        on the real rows assigns to their class. Classifiers then have fewer false positives. With False,
        new rows follow the distribution of their class, which gives higher recall and lower precision.
    preset, max_time, column_types, rules, device, verbose, random_state
        As for `TabDiTSynthesizer`. Each oversampled class gets its own model, and they share `max_time`.

    Attributes
    ----------
    sampling_strategy_ : dict
        The number of rows added to each class that the strategy selects.
    n_features_in_ : int
    feature_names_in_ : ndarray
        The columns of X, if all their labels are strings.

    Examples
    --------
    >>> from tabdit import Oversampler, datasets
    >>> X = datasets.make_customers(300, random_state=0)
    >>> y = X.pop("left")
    >>> X_balanced, y_balanced = Oversampler(max_time=1, random_state=0).fit_resample(X, y)
    >>> float(y_balanced.mean())
    0.5
    """

    _sampling_type = "over-sampling"  # imbalanced-learn's ensembles require it

    def __init__(
        self,
        *,
        sampling_strategy: Any = "auto",
        selective: bool = True,
        preset: Literal["auto", "paper"] | Config = "auto",
        max_time: float | None = None,
        column_types: Mapping[Any, str] | None = None,
        rules: Literal["auto"] | Sequence[str] | None = "auto",
        device: str = "auto",
        verbose: Literal["auto"] | bool = "auto",
        random_state: Any = None,
    ) -> None:
        self.sampling_strategy = sampling_strategy
        self.selective = selective
        self.preset = preset
        self.max_time = max_time
        self.column_types = column_types
        self.rules = rules
        self.device = device
        self.verbose = verbose
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> Self:
        """Validate the input and set `sampling_strategy_`. As in imbalanced-learn, no model is trained."""
        table = _read_table(X)
        _, _, added_by_label = self._resolve_strategy(y, len(table))
        return self._set_fitted_state(table, added_by_label)

    def fit_resample(self, X: Any, y: Any) -> tuple[Any, Any]:
        """Fit a model to each oversampled class, and append its synthetic rows.

        Parameters
        ----------
        X : DataFrame, path, array or list of rows
            Columns of any type that `TabDiTSynthesizer` accepts. Missing values are allowed.
        y : Series, one-column DataFrame, array or list
            The class label of each row.

        Returns
        -------
        X_resampled, y_resampled
            The real rows, unchanged and in order, followed by the new rows of each class. Both keep
            their container type, names and dtypes; pandas objects get a new index, and a polars or
            Arrow table becomes a pandas one. After ``set_output(transform="polars")``, any table becomes
            a polars one.
        """
        table = _read_table(X)
        class_codes, classes, added_by_label = self._resolve_strategy(y, len(table))
        added_counts = np.array([added_by_label.get(label, 0) for label in classes])
        frames = [table]
        if added_counts.any():
            frames.append(self._generate_rows(table, class_codes, added_counts))
        resampled = pd.concat(frames, ignore_index=True)
        _, first_class_rows = np.unique(class_codes, return_index=True)
        label_rows = np.concatenate([np.arange(len(table)), first_class_rows.repeat(added_counts)])
        labels = _take_labels(y, label_rows)
        self._set_fitted_state(table, added_by_label)
        if isinstance(X, list | tuple):
            return resampled.astype(object).to_numpy().tolist(), labels
        if isinstance(X, np.ndarray):
            return resampled.to_numpy(X.dtype), labels
        return convert_output(resampled, self._get_output_container()), labels

    def _resolve_strategy(
        self, y: Any, row_count: int
    ) -> tuple[np.ndarray, list[Hashable], dict[Hashable, int]]:
        """Return the (rows,) class codes, the class labels, and the number of rows to add by label."""
        EstimatorParameters.from_arguments(self._make_synthesizer().get_params())
        if not isinstance(self.selective, bool | np.bool_):
            raise TypeError(f"selective must be True or False, not {self.selective!r}.")
        labels = _read_labels(y, row_count)
        class_codes, classes = pd.factorize(labels, sort=True)
        class_counts = dict(zip(classes.tolist(), np.bincount(class_codes).tolist(), strict=True))
        if len(class_counts) < 2:
            raise ValueError(f"y needs two classes or more to be rebalanced, and has {len(class_counts)}.")
        added_by_label = count_rows_to_add(self.sampling_strategy, class_counts, labels.to_numpy())
        check_count(
            "The number of rows that sampling_strategy adds",
            sum(added_by_label.values()),
            min_value=0,
            max_value=MAX_ENTITIES // _CANDIDATES_PER_ROW,
        )
        return class_codes, list(class_counts), added_by_label

    def _make_synthesizer(self) -> TabDiTSynthesizer:
        return TabDiTSynthesizer(
            self.preset,
            max_time=self.max_time,
            min_entities=1,
            column_types=self.column_types,
            rules=self.rules,
            device=self.device,
            verbose=self.verbose,
            random_state=self.random_state,
        )

    def _generate_rows(
        self, table: pd.DataFrame, class_codes: np.ndarray, added_counts: np.ndarray
    ) -> pd.DataFrame:
        """Return (classes,) `added_counts` new rows, for a `table` with (rows,) `class_codes`.

        Each class gets its own model, since a shared one needs thousands of rows to separate the classes.
        """
        start_time = perf_counter()
        # Under torchrun all ranks train each model together, so they use rank 0's seed and time limit.
        distributed = DistributedContext.join_process_group(choose_device(self.device))
        rng = np.random.default_rng(distributed.broadcast_integer(draw_seed(self.random_state)))
        schema, inferred_types = infer_shared_types(table, self.column_types)
        column_types = {**inferred_types, **(self.column_types or {})}
        synthesizer = self._make_synthesizer().set_params(column_types=column_types)
        synthesizer.set_output(transform="pandas")
        parsed_table = parse_text_columns(schema, table)
        candidates_per_row = _CANDIDATES_PER_ROW if self.selective else 1

        oversampled_codes = np.flatnonzero(added_counts)
        samples = []
        for index, code in enumerate(oversampled_codes):
            if self.max_time is not None:
                elapsed_seconds = perf_counter() - start_time
                remaining_seconds = distributed.broadcast_value(max(self.max_time - elapsed_seconds, 0))
                synthesizer.max_time = remaining_seconds / (len(oversampled_codes) - index)
            is_in_class = class_codes == code
            synthesizer.set_params(random_state=draw_seed(rng)).fit(parsed_table[is_in_class], time=None)
            sample = synthesizer.sample(added_counts[code] * candidates_per_row)
            sample = format_text_columns(schema, sample, table[is_in_class], rng)
            samples.append(sample.set_axis(table.columns, axis=1).astype(table.dtypes))
        if self.selective:
            probabilities = _predict_class_probabilities(schema, table, class_codes, samples, rng)
            for index, code in enumerate(oversampled_codes):
                samples[index] = samples[index].iloc[_select_candidates(probabilities[index][:, code], rng)]
        return _replace_identifiers(schema, inferred_types, pd.concat(samples, ignore_index=True), rng)

    def _set_fitted_state(self, table: pd.DataFrame, added_by_label: dict[Hashable, int]) -> Self:
        self.sampling_strategy_ = added_by_label
        self.n_features_in_ = table.shape[1]
        self.__dict__.pop("feature_names_in_", None)
        if all(isinstance(label, str) for label in table):
            self.feature_names_in_ = table.columns.to_numpy(object)
        return self


def _predict_class_probabilities(
    schema: Schema,
    real: pd.DataFrame,
    class_codes: np.ndarray,
    samples: list[pd.DataFrame],
    rng: np.random.Generator,
) -> list[np.ndarray]:
    """Return each sample's (rows, classes) probabilities under a random forest fitted on the `real` rows."""
    subsample_rates = (_FOREST_ROWS_PER_CLASS / np.bincount(class_codes)).clip(max=1)
    if subsample_rates.min() < 1:
        is_selected = rng.random(len(class_codes)) < subsample_rates[class_codes]
        real = real[is_selected]
        class_codes = class_codes[is_selected]
    frames = [real, *samples]
    rows = pd.concat(frames, ignore_index=True)
    cells = [codec.encode(rows.iloc[:, column]) for column, codec in enumerate(schema.child.codecs)]
    ranks = rankdata(cells, "dense", axis=1).T  # int64 cells lose precision in the forest's float32
    real_ranks, *sample_ranks = np.split(ranks, np.cumsum([len(frame) for frame in frames[:-1]]))
    forest = RandomForestClassifier(
        _FOREST_TREE_COUNT, min_samples_leaf=_FOREST_MIN_LEAF_ROWS, random_state=int(rng.integers(2**31))
    )
    forest.fit(real_ranks, class_codes)
    probabilities = []
    for features in sample_ranks:
        # Bayes' rule restores the prior of the subsampled classes.
        weights = forest.predict_proba(features) / subsample_rates
        probabilities.append(weights / weights.sum(axis=1, keepdims=True))
    return probabilities


def _select_candidates(probabilities: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw candidate indices, weighted by the squared (candidates,) `probabilities` of their class."""
    weights = probabilities**2 + _MIN_CANDIDATE_WEIGHT
    row_count = len(weights) // _CANDIDATES_PER_ROW
    return rng.choice(len(weights), row_count, replace=False, p=weights / weights.sum())


def _replace_identifiers(
    schema: Schema, column_types: Mapping[Hashable, str], rows: pd.DataFrame, rng: np.random.Generator
) -> pd.DataFrame:
    """Regenerate the identifiers in `rows`, since those of per-class models can collide across classes."""
    for column, codec in enumerate(schema.child.codecs):
        if column_types.get(rows.columns[column]) == "identifier":
            rows.isetitem(column, codec.decode(codec.encode(rows.iloc[:, column]), rng))
    return rows


def _read_table(X: Any) -> pd.DataFrame:
    if issparse(X):
        raise TypeError("X is a sparse matrix. Put the Oversampler before the encoder, or pass X.toarray().")
    if isinstance(X, np.ndarray | list | tuple):
        array = np.asarray(X, None if isinstance(X, np.ndarray) else object)
        if array.ndim != 2:
            raise ValueError(
                f"X must be rows of equal length, but its shape is {array.shape}. "
                "For a single column, pass X.reshape(-1, 1)."
            )
        X = pd.DataFrame(array).infer_objects()
    table = to_dataframe(read_table_arguments({"X": X}, {}, None).tables["X"], "X")
    if table.empty:
        raise ValueError(f"X has no cells: its shape is {table.shape}. Pass at least one row and column.")
    # An index of dates would be modeled as a column.
    return table.reset_index(drop=True)


def _read_labels(y: Any, row_count: int) -> pd.Series:
    array = np.asarray(y, object if isinstance(y, list | tuple) else None)
    if array.shape not in [(row_count,), (row_count, 1)]:
        raise ValueError(
            f"y must hold one class for each of the {row_count:,} rows of X, but its shape is {array.shape}. "
            "Pass one column of labels."
        )
    labels = pd.Series(array.ravel()).infer_objects()
    if labels.isna().any():
        raise ValueError(f"y is missing in {labels.isna().sum():,} of its rows. Drop those, or label them.")
    if labels.dtype.kind == "f" and (labels % 1).any():
        raise ValueError("y holds fractions, so it is continuous. Bin it into classes with pandas.qcut.")
    return labels


def _take_labels(y: Any, rows: np.ndarray) -> Any:
    if isinstance(y, pd.Series | pd.DataFrame):
        return y.iloc[rows].reset_index(drop=True)
    if isinstance(y, pa.Array | pa.ChunkedArray):
        return y.take(rows)
    return [y[row] for row in rows] if isinstance(y, list | tuple) else y[rows]
