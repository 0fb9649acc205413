"""Wrap a metric as a scikit-learn scorer."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from inspect import signature
from typing import Any

from sklearn.utils.validation import check_is_fitted

from tabdit._data.aligned import restore_aligned_tables
from tabdit._data.inputs import link_tables
from tabdit._data.table_arguments import read_table_arguments
from tabdit.metrics._inputs import Table
from tabdit.metrics._models import require_catboost
from tabdit.metrics._privacy_scores import attribute_inference_score, dcr_score, membership_score
from tabdit.metrics._scores import detection_accuracy, detection_score, efficacy_score

_CATBOOST_METRICS = (detection_accuracy, detection_score, efficacy_score)
_TRAINING_SET_METRICS = (attribute_inference_score, dcr_score, membership_score)


@dataclass(frozen=True)
class _Scorer:
    metric: Callable[..., float]
    sign: int
    options: dict[str, Any]

    def __call__(self, estimator: Any, child: Table, parent: Table | None = None) -> float:
        check_is_fitted(estimator)
        if self.metric in _CATBOOST_METRICS:
            require_catboost(self.metric.__name__)  # before the sample is drawn
        arguments = read_table_arguments({"child": child}, {"parent": parent}, estimator.key_)
        child, parent = arguments.tables.values()
        key = arguments.key
        time = estimator.time_
        child, parent = restore_aligned_tables(child, parent, key)
        if estimator.has_parent_ and parent is None:
            raise ValueError(
                "The model was fitted with a parent table, so it is scored on series for given parents. "
                "Pass the parent rows of table 'child' too."
            )
        parent = parent if estimator.has_parent_ else None
        options = {"key": key, "time": time, "random_state": estimator.random_state, **self.options}
        column_types = getattr(estimator, "column_types", None)
        if column_types and _accepts_keyword(self.metric, "column_types"):
            options.setdefault("column_types", column_types)
        tables = link_tables(child, parent, key, time=time)
        draw_sample = partial(estimator.sample, random_state=options["random_state"])
        if tables.keys.shape[1]:
            synthetic = draw_sample(tables.keys if parent is None else parent)
        elif time is None:
            synthetic = draw_sample(len(tables.child))
        else:
            synthetic = draw_sample(1, length=len(tables.child), start=tables.child[time].dropna().min())
        return self.sign * float(self.metric(child, synthetic, parent=parent, **options))


def _accepts_keyword(function: Callable[..., float], name: str) -> bool:
    parameters = signature(function).parameters.values()
    return any(parameter.name == name or parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)


def make_scorer(
    metric: Callable[..., float], *, greater_is_better: bool = True, **options: Any
) -> Callable[..., float]:
    """Make a scorer that draws a sample for the rows that it is given, and compares it with them.

    Parameters
    ----------
    metric : callable
        A function of `tabdit.metrics`, or one with the same arguments.
    greater_is_better : bool, default=True
        If false, as for `detection_accuracy`, the scorer returns the negated value.
    **options
        Keyword arguments of the metric. ``key``, ``time``, ``column_types`` and ``random_state``
        default to the estimator's.

    Returns
    -------
    callable
        ``scorer(estimator, child, parent=None)``, for ``scoring=`` in scikit-learn. The tables may
        be those of `model_selection.align`.

    Examples
    --------
    >>> from tabdit.metrics import efficacy_score
    >>> scorer = make_scorer(efficacy_score, target="segment")
    """
    if not callable(metric):
        raise TypeError(f"metric must be a function such as metrics.detection_score, not {metric!r}.")
    if metric in _TRAINING_SET_METRICS and "holdout" not in options:
        raise TypeError(
            f"metrics.{metric.__name__} needs holdout=, and the training rows, which a scorer in "
            "cross-validation does not get. Pass holdout= and call the scorer with the training rows."
        )
    return _Scorer(metric, 1 if greater_is_better else -1, options)
