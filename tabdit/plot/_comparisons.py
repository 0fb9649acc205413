"""Plots that compare a real and a synthetic table."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from matplotlib import pyplot
from matplotlib.axes import Axes

from tabdit._arguments import Seed
from tabdit._data.inputs import to_dataframe
from tabdit.metrics._comparison import Column, Comparison
from tabdit.metrics._derived_columns import compute_time_deltas
from tabdit.metrics._estimates import make_generator
from tabdit.metrics._inputs import ColumnTypes, Table, build_comparison
from tabdit.metrics._plots import comparisons
from tabdit.metrics._plots.axes import add_legend
from tabdit.metrics._plots.binning import compute_associations
from tabdit.metrics._plots.examples import select_examples


def column(
    real: Table,
    synthetic: Table,
    name: Hashable,
    *,
    key: Any = None,
    time: Hashable = "auto",
    column_types: ColumnTypes = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the distribution of one column.

    Parameters
    ----------
    real, synthetic, key, time
        As for `metrics.detection_score`.
    name : str
        The column.
    column_types : dict, optional
        Types to use in place of the inferred ones, as for `TabDiTSynthesizer`. Columns that are not in
        the tables are ignored, so an estimator's dict, with its parent columns, can be passed as it is.
    ax : Axes, optional
        Where to draw. By default, in a new figure.

    Returns
    -------
    Axes

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from tabdit.datasets import make_transactions
    >>> real, synthetic = (make_transactions(20, random_state=seed)[0] for seed in (0, 1))
    >>> ax = column(real, synthetic, "amount", key="client_id", ax=Figure().subplots())
    """
    data = _compare_tables(real, synthetic, key, time, column_types)
    return _draw_with_legend(ax, comparisons.draw_column, data, _find_column(data, name))


def pair(
    real: Table,
    synthetic: Table,
    first: Hashable,
    second: Hashable,
    *,
    key: Any = None,
    time: Hashable = "auto",
    column_types: ColumnTypes = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the joint distribution of two columns: real as discs, synthetic as rings.

    Parameters
    ----------
    real, synthetic, key, time, column_types, ax
        As for `column`.
    first, second : str
        The columns on the x axis and the y axis.

    Returns
    -------
    Axes

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from tabdit.datasets import make_transactions
    >>> real, synthetic = (make_transactions(20, random_state=seed)[0] for seed in (0, 1))
    >>> ax = pair(real, synthetic, "kind", "amount", key="client_id", ax=Figure().subplots())
    """
    data = _compare_tables(real, synthetic, key, time, column_types)
    return _draw_with_legend(
        ax, comparisons.draw_pair, data, _find_column(data, first), _find_column(data, second)
    )


def associations(
    real: Table,
    synthetic: Table,
    *,
    key: Any = None,
    time: Hashable = "auto",
    column_types: ColumnTypes = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw Cramér's V for the pairs of columns in which the two tables differ most.

    Parameters
    ----------
    real, synthetic, key, time, column_types, ax
        As for `column`.

    Returns
    -------
    Axes

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from tabdit.datasets import make_transactions
    >>> real, synthetic = (make_transactions(20, random_state=seed)[0] for seed in (0, 1))
    >>> ax = associations(real, synthetic, key="client_id", ax=Figure().subplots())
    """
    data = _compare_tables(real, synthetic, key, time, column_types)
    if len(data.columns) < 2:
        raise ValueError("The real table has one column to compare, so it has no pairs. Use `plot.column`.")
    return _draw_with_legend(ax, comparisons.draw_associations, data, compute_associations(data))


def lengths(
    real: Table,
    synthetic: Table,
    *,
    key: Any,
    parent: Table | None = None,
    synthetic_parent: Table | None = None,
    column_types: ColumnTypes = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the distribution of the number of rows in a series.

    Parameters
    ----------
    real, synthetic, key, column_types, ax
        As for `column`.
    parent, synthetic_parent : DataFrame, optional
        As for `metrics.detection_score`. With them, parents without rows count too.

    Returns
    -------
    Axes

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from tabdit.datasets import make_transactions
    >>> real, synthetic = (make_transactions(20, random_state=seed)[0] for seed in (0, 1))
    >>> ax = lengths(real, synthetic, key="client_id", ax=Figure().subplots())
    """
    data = _compare_series(real, synthetic, key, None, column_types, parent, synthetic_parent)
    return _draw_with_legend(ax, comparisons.draw_lengths, data)


def gaps(
    real: Table,
    synthetic: Table,
    *,
    key: Any,
    time: Hashable = "auto",
    column_types: ColumnTypes = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the distribution of the time deltas between consecutive rows.

    Parameters
    ----------
    real, synthetic, key, time, column_types, ax
        As for `column`.

    Returns
    -------
    Axes

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from tabdit.datasets import make_transactions
    >>> real, synthetic = (make_transactions(20, random_state=seed)[0] for seed in (0, 1))
    >>> ax = gaps(real, synthetic, key="client_id", ax=Figure().subplots())
    """
    data = _compare_series(real, synthetic, key, time, column_types)
    if data.time_column is None:
        raise ValueError("The real table has no time column. Pass one as `time`.")
    return _draw_with_legend(ax, comparisons.draw_column, data, compute_time_deltas(data, data.time_column))


def autocorrelation(
    real: Table,
    synthetic: Table,
    name: Hashable,
    *,
    key: Any,
    time: Hashable = "auto",
    column_types: ColumnTypes = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a numeric column's autocorrelation by lag, averaged over the series.

    Parameters
    ----------
    real, synthetic, name, key, time, column_types, ax
        As for `column`.

    Returns
    -------
    Axes

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from tabdit.datasets import make_transactions
    >>> real, synthetic = (make_transactions(20, random_state=seed)[0] for seed in (0, 1))
    >>> ax = autocorrelation(real, synthetic, "balance", key="client_id", ax=Figure().subplots())
    """
    data = _compare_series(real, synthetic, key, time, column_types)
    return _draw_with_legend(ax, comparisons.draw_autocorrelation, data, _find_numeric_column(data, name))


def transitions(
    real: Table,
    synthetic: Table,
    name: Hashable,
    *,
    key: Any,
    time: Hashable = "auto",
    column_types: ColumnTypes = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the transition probabilities of a column: real as discs, synthetic as rings.

    Parameters
    ----------
    real, synthetic, name, key, time, column_types, ax
        As for `column`.

    Returns
    -------
    Axes

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from tabdit.datasets import make_transactions
    >>> real, synthetic = (make_transactions(20, random_state=seed)[0] for seed in (0, 1))
    >>> ax = transitions(real, synthetic, "kind", key="client_id", ax=Figure().subplots())
    """
    data = _compare_series(real, synthetic, key, time, column_types)
    return _draw_with_legend(ax, comparisons.draw_transitions, data, _find_column(data, name))


def series(
    real: Table,
    synthetic: Table,
    name: Hashable,
    *,
    key: Any,
    time: Hashable = "auto",
    show_real: bool = False,
    random_state: Seed = None,
    column_types: ColumnTypes = None,
    ax: Sequence[Axes] | None = None,
) -> Sequence[Axes]:
    """Draw a numeric column side by side: the band of the middle 80% of the series, and a few single ones.

    Parameters
    ----------
    real, synthetic, name, key, time, column_types
        As for `column`.
    show_real : bool, default=False
        Whether to draw single real series, and synthetic ones that lie near a real one.
    random_state : int, RandomState, Generator or None, default=None
        The seed that selects the series.
    ax : pair of Axes, optional
        Where to draw the real and the synthetic side. By default, in a new figure.

    Returns
    -------
    pair of Axes

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from tabdit.datasets import make_transactions
    >>> real, synthetic = (make_transactions(20, random_state=seed)[0] for seed in (0, 1))
    >>> left, right = series(real, synthetic, "balance", key="client_id", ax=Figure().subplots(1, 2))
    """
    if ax is not None and (isinstance(ax, Axes) or len(ax) != 2):
        raise ValueError(
            "ax must be two axes, for the real and the synthetic side, as from `subplots(1, 2)`."
        )
    data = _compare_series(real, synthetic, key, time, column_types)
    numeric_column = _find_numeric_column(data, name)
    axes = pyplot.subplots(1, 2, figsize=(10, 3), layout="constrained")[1] if ax is None else ax
    examples = select_examples(data, numeric_column, show_real, make_generator(random_state))
    comparisons.draw_series(axes, data, numeric_column, examples)
    return axes


def _compare_tables(
    real: Table,
    synthetic: Table,
    key: Any,
    time: Hashable,
    column_types: ColumnTypes,
    parent: Table | None = None,
    synthetic_parent: Table | None = None,
) -> Comparison:
    """Call `build_comparison` with the entries of `column_types` that name a column of `real` or `parent`."""
    if isinstance(column_types, Mapping):
        frames = {"child": to_dataframe(real, "real")}
        if parent is not None:
            frames["parent"] = to_dataframe(parent, "parent")
        qualified_labels = {
            (name, label) for name, frame in frames.items() for label in [*frame, *frame.index.names]
        }
        labels = qualified_labels | {label for _, label in qualified_labels}
        column_types = {label: declared for label, declared in column_types.items() if label in labels}
    return build_comparison(real, synthetic, key, time, parent, synthetic_parent, column_types=column_types)


def _compare_series(real: Table, synthetic: Table, key: Any, *arguments: Any) -> Comparison:
    if key is None:
        raise ValueError("This plot requires series, but key=None. Pass the key column as `key`.")
    return _compare_tables(real, synthetic, key, *arguments)


def _find_column(data: Comparison, name: Hashable) -> Column:
    columns = {column.name: column for column in data.columns}
    if name not in columns:
        raise ValueError(
            f"Column {name!r} is not in the real table, or holds keys or identifiers. "
            f"Choose one of {list(columns)}."
        )
    return columns[name]


def _find_numeric_column(data: Comparison, name: Hashable) -> Column:
    column = _find_column(data, name)
    if column.kind == "category":
        raise ValueError(
            f"Column {name!r} of the real table holds categories. Use `plot.transitions` for it."
        )
    return column


def _draw_with_legend(ax: Axes | None, draw_plot: Callable[..., None], *arguments: Any) -> Axes:
    if ax is None:
        _, ax = pyplot.subplots(layout="constrained")
    draw_plot(ax, *arguments)
    add_legend(ax)
    return ax
