"""The privacy scores, which compare the training entities with held-out ones."""

import warnings
from collections.abc import Hashable
from typing import Any

from tabdit._arguments import Seed
from tabdit.metrics._attribute_inference import measure_attribute_inference
from tabdit.metrics._comparison import Comparison
from tabdit.metrics._estimates import make_generator
from tabdit.metrics._inputs import ColumnTypes, Table, build_comparison
from tabdit.metrics._membership import measure_dcr, measure_membership, measure_with_parents
from tabdit.metrics._novelty import measure_novelty
from tabdit.metrics._parent_novelty import has_real_parents, measure_parent_novelty


def novelty_score(
    real: Table,
    synthetic: Table,
    *,
    holdout: Table,
    key: Any = None,
    time: Hashable = "auto",
    parent: Table | None = None,
    synthetic_parent: Table | None = None,
    column_types: ColumnTypes = None,
    random_state: Seed = None,
) -> float:
    """Score the novelty of synthetic series: about 1 minus the fraction that copy a training series.

    It is a nearest-neighbor membership test: 1 if they are no nearer to training entities than to held-out
    ones, and 0 if all are exact or perturbed copies.

    With `synthetic_parent`, its rows are compared with those of `parent` too,
    and the result is the lower of the two scores. That needs no held-out parent rows. Real parent rows
    under their own keys, as after ``sample(parent)``, are not synthetic, so only the series are scored.

    Parameters
    ----------
    real : DataFrame
        The child table that the generator was trained on.
    holdout : DataFrame
        A child table of other real entities, split off at random before the fit.
    synthetic, key, time, parent, synthetic_parent, column_types, random_state
        As for `detection_score`.

    Returns
    -------
    float

    Examples
    --------
    >>> from tabdit.datasets import make_transactions
    >>> train, holdout = (make_transactions(40, random_state=seed)[0] for seed in (0, 1))
    >>> copies = train.assign(amount=train["amount"] + 0.01)
    >>> round(novelty_score(train, copies, holdout=holdout, key="client_id"), 2)
    0.0
    """
    data = _build_holdout_comparison(
        real, synthetic, key, time, parent, synthetic_parent, holdout, column_types
    )
    rng = make_generator(random_state)
    return min(measure_novelty(data, rng).score.value, measure_parent_novelty(data, rng).score.value)


def membership_score(
    real: Table,
    synthetic: Table,
    *,
    holdout: Table,
    key: Any = None,
    time: Hashable = "auto",
    parent: Table | None = None,
    synthetic_parent: Table | None = None,
    column_types: ColumnTypes = None,
    random_state: Seed = None,
) -> float:
    """Score resistance to membership inference: 1 if the sample does not show who was in the training set.

    It is ``1 - max(0, 2 * AUC - 1)`` for a test that ranks training and held-out entities by their
    distance to the nearest synthetic one, relative to the distance to the nearest other real one.
    It is about 1 minus the fraction of training entities that have a copy.

    With `synthetic_parent`, the result is the lower of the scores of the series and of the parent rows. The
    latter needs the parent rows of `holdout` in `parent`; without them, it is their `novelty_score`.

    Parameters
    ----------
    real, synthetic, holdout, key, time, parent, synthetic_parent, column_types, random_state
        As for `novelty_score`.

    Returns
    -------
    float

    Examples
    --------
    >>> from tabdit.datasets import make_transactions
    >>> train, holdout = (make_transactions(40, random_state=seed)[0] for seed in (0, 1))
    >>> membership_score(train, train, holdout=holdout, key="client_id")
    0.0
    """
    data = _build_holdout_comparison(
        real, synthetic, key, time, parent, synthetic_parent, holdout, column_types
    )
    return measure_with_parents([measure_membership], data, make_generator(random_state))[0].value


def dcr_score(
    real: Table,
    synthetic: Table,
    *,
    holdout: Table,
    key: Any = None,
    time: Hashable = "auto",
    parent: Table | None = None,
    synthetic_parent: Table | None = None,
    column_types: ColumnTypes = None,
    random_state: Seed = None,
) -> float:
    """Score the distance to closest record (DCR): 1 if the sample is no closer to `real` than to `holdout`.

    It is ``1 - max(0, (observed - expected) / (1 - expected))``, where `observed` is the fraction of
    synthetic entities whose closest real entity is a training one, and `expected` is the training entities'
    fraction of the real ones. Unlike `novelty_score`, it counts any bias toward the training set, however
    far the closest record is. Parent rows are scored as in `membership_score`.

    Parameters
    ----------
    real, synthetic, holdout, key, time, parent, synthetic_parent, column_types, random_state
        As for `novelty_score`.

    Returns
    -------
    float

    Examples
    --------
    >>> from tabdit.datasets import make_transactions
    >>> train, holdout = (make_transactions(40, random_state=seed)[0] for seed in (0, 1))
    >>> dcr_score(train, train, holdout=holdout, key="client_id")
    0.0
    """
    data = _build_holdout_comparison(
        real, synthetic, key, time, parent, synthetic_parent, holdout, column_types
    )
    return measure_with_parents([measure_dcr], data, make_generator(random_state))[0].value


def attribute_inference_score(
    real: Table,
    synthetic: Table,
    *,
    holdout: Table,
    target: Hashable,
    key: Any = None,
    time: Hashable = "auto",
    parent: Table | None = None,
    synthetic_parent: Table | None = None,
    column_types: ColumnTypes = None,
    random_state: Seed = None,
) -> float:
    """Score resistance to attribute inference: 1 if training entities disclose `target` no more than others.

    The `target` of each real record is predicted as that of the nearest synthetic record in the other
    columns. The score is the mean error for training entities divided by that for held-out ones, at most 1.
    So what the sample shows about the whole population does not count.

    Parameters
    ----------
    real, synthetic, holdout, key, time, parent, synthetic_parent, column_types, random_state
        As for `novelty_score`.
    target : str
        The sensitive column. One of `real` is inferred from the rest of its row. One of `parent` is inferred
        from the series and the rest of the parent row; `parent` must then have the rows of `holdout` too.

    Returns
    -------
    float

    Examples
    --------
    >>> from tabdit.datasets import make_transactions
    >>> train, holdout = (make_transactions(40, random_state=seed)[0] for seed in (0, 1))
    >>> round(attribute_inference_score(train, train, holdout=holdout, target="amount", key="client_id"), 1)
    0.0
    """
    data = _build_holdout_comparison(
        real, synthetic, key, time, parent, synthetic_parent, holdout, column_types
    )
    return measure_attribute_inference(data, target, make_generator(random_state)).value


def _build_holdout_comparison(
    real: Table,
    synthetic: Table,
    key: Any,
    time: Hashable,
    parent: Table | None,
    synthetic_parent: Table | None,
    holdout: Table,
    column_types: ColumnTypes,
) -> Comparison:
    if holdout is None:
        raise TypeError(
            "holdout is None. Pass the rows of real entities that the generator was not trained on."
        )
    data = build_comparison(
        real, synthetic, key, time, parent, synthetic_parent, holdout, column_types=column_types
    )
    if synthetic_parent is not None and has_real_parents(data):
        warnings.warn(
            "Table 'synthetic_parent' holds the real rows of table 'parent' under their own keys, so the "
            "score covers only the series. Do not share those rows as synthetic data. If the series "
            "were sampled for real parents, omit `synthetic_parent`.",
            stacklevel=3,
        )
    return data
