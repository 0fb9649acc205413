"""The fidelity and utility scores. Each validates its arguments and calls the module of its metric."""

from collections.abc import Hashable
from typing import Any, Literal

from tabdit._arguments import Seed
from tabdit.metrics._comparison import SYNTHETIC
from tabdit.metrics._detection import measure_detection
from tabdit.metrics._efficacy import PredictionProblem, Task
from tabdit.metrics._estimates import make_generator
from tabdit.metrics._inputs import ColumnTypes, Table, build_comparison
from tabdit.metrics._models import require_catboost
from tabdit.metrics._paper_detection import measure_paper_accuracy
from tabdit.metrics._row_detection import measure_row_detection


def detection_score(
    real: Table,
    synthetic: Table,
    *,
    key: Any = None,
    time: Hashable = "auto",
    parent: Table | None = None,
    synthetic_parent: Table | None = None,
    column_types: ColumnTypes = None,
    random_state: Seed = None,
) -> float:
    """Score the fidelity of synthetic series: 1 if a classifier cannot detect them, 0 if it always can.

    It is ``1 - max(0, 2 * accuracy - 1)`` for a CatBoost detector that sees the order of the rows,
    relations between columns, and the parent. Copies of `real` score 1 too: see `novelty_score`.

    Parameters
    ----------
    real : DataFrame
        The real child table, ideally of entities that the generator was not trained on.
    synthetic : DataFrame
        A child table with the same columns. Each entity's rows are used in their given order.
    key : str or list of str, optional
        The key column, which identifies a row's entity. Without it, rows are independent.
    time : str, "auto" or None, default="auto"
        The column that orders the real rows, as in `TabDiTSynthesizer.fit`.
    parent : DataFrame, optional
        The parent rows of `real`, with those that have no children. Without `synthetic_parent`,
        they are also the rows that `synthetic` was sampled for.
    synthetic_parent : DataFrame, optional
        The parent rows of `synthetic`, if it has its own. They are evaluated too.
    column_types : dict, optional
        Types to use in place of the inferred ones, as for `TabDiTSynthesizer`.
    random_state : int, RandomState, Generator or None, default=None
        The seed of the splits and the models.

    Returns
    -------
    float

    Examples
    --------
    >>> from tabdit.datasets import make_transactions
    >>> real, _ = make_transactions(40, random_state=0)
    >>> shuffled = make_transactions(40, random_state=1)[0].sample(frac=1, random_state=0)
    >>> detection_score(real, shuffled, key="client_id", random_state=0) < 0.1
    True
    """
    require_catboost("detection_score")
    data = build_comparison(real, synthetic, key, time, parent, synthetic_parent, column_types=column_types)
    return measure_detection(data, make_generator(random_state)).score.value


def detection_accuracy(
    real: Table,
    synthetic: Table,
    *,
    features: Literal["ordered", "paper"] = "ordered",
    key: Any = None,
    time: Hashable = "auto",
    parent: Table | None = None,
    synthetic_parent: Table | None = None,
    column_types: ColumnTypes = None,
    random_state: Seed = None,
) -> float:
    """Return the detection accuracy on equally many real and synthetic series. The best value is 0.5.

    Parameters
    ----------
    real, synthetic, key, time, parent, synthetic_parent, column_types, random_state
        As for `detection_score`.
    features : {"ordered", "paper"}, default="ordered"
        ``"ordered"`` is the detector of `detection_score`. ``"paper"`` is MLD-TS of the TabDiT paper,
        which ignores the order of rows. It sees the parents only if both tables of them are
        given, which is the paper's merged task.

    Returns
    -------
    float

    Examples
    --------
    >>> import pandas as pd
    >>> real = pd.DataFrame({"height": [150 + i / 4 for i in range(100)]})
    >>> detection_accuracy(real, real + 500, random_state=0)
    1.0
    """
    if features not in ("ordered", "paper"):
        raise ValueError(f"features must be 'ordered' or 'paper', not {features!r}.")
    require_catboost("detection_accuracy")
    data = build_comparison(real, synthetic, key, time, parent, synthetic_parent, column_types=column_types)
    rng = make_generator(random_state)
    if features == "paper":
        return measure_paper_accuracy(data, rng)
    return measure_detection(data, rng).accuracy.value


def row_detection_score(
    real: Table,
    synthetic: Table,
    *,
    key: Any = None,
    time: Hashable = "auto",
    parent: Table | None = None,
    synthetic_parent: Table | None = None,
    column_types: ColumnTypes = None,
    random_state: Seed = None,
) -> float:
    """Score the fidelity of single rows: LD-SR of the TabDiT paper, from 0 to 1.

    It is ``1 - max(0, 2 * AUC - 1)`` for a random forest, averaged over three folds. As in the paper,
    the folds split rows, not entities, so other real series score below 1 where entities differ much.
    Rows are joined with their parents only if both tables of them are given.

    Parameters
    ----------
    real, synthetic, key, time, parent, synthetic_parent, column_types, random_state
        As for `detection_score`.

    Returns
    -------
    float

    Examples
    --------
    >>> import pandas as pd
    >>> real = pd.DataFrame({"height": [150 + i / 4 for i in range(100)]})
    >>> row_detection_score(real, real + 500, random_state=0)
    0.0
    """
    data = build_comparison(real, synthetic, key, time, parent, synthetic_parent, column_types=column_types)
    return measure_row_detection(data, make_generator(random_state)).value


def efficacy_score(
    real: Table,
    synthetic: Table,
    *,
    target: Hashable,
    task: Task = "auto",
    key: Any = None,
    time: Hashable = "auto",
    parent: Table | None = None,
    synthetic_parent: Table | None = None,
    column_types: ColumnTypes = None,
    random_state: Seed = None,
) -> float:
    """Score utility by training on synthetic data and testing on real data: MLE-TS of the TabDiT paper.

    Parameters
    ----------
    real, synthetic, key, time, parent, synthetic_parent, column_types, random_state
        As for `detection_score`.
    target : str
        With a key, the parent column to predict from the series. Without one, the column to predict
        from the rest of its row. Entities without a target or without rows are excluded.
    task : {"auto", "classification", "regression"}, default="auto"
        ``"auto"`` classifies categories, and integers with at most ten values.

    Returns
    -------
    float
        The balanced accuracy, which is 1/k by chance for k classes, or R² for a regression.
        Pass `real` as `synthetic` too, for the baseline of real training data.

    Examples
    --------
    >>> import pandas as pd
    >>> real = pd.DataFrame({"height": [150.5, 190.5] * 50, "tall": [0, 1] * 50})
    >>> efficacy_score(real, real.assign(tall=1 - real["tall"]), target="tall", random_state=0) < 0.1
    True
    """
    require_catboost("efficacy_score")
    data = build_comparison(real, synthetic, key, time, parent, synthetic_parent, column_types=column_types)
    return (
        PredictionProblem(data, target, task).measure_efficacy(SYNTHETIC, make_generator(random_state)).value
    )
