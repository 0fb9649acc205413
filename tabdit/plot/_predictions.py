"""Plots of a model's predictions and scores."""

from collections.abc import Hashable
from typing import Any

import pandas as pd
from matplotlib import pyplot
from matplotlib.axes import Axes

from tabdit._arguments import check_count
from tabdit.metrics._inputs import Table
from tabdit.metrics._plots.forecast import build_fan_chart, draw_fan_chart
from tabdit.plot._scores import draw_score_map, select_lowest_scores
from tabdit.plot._signal_chart import build_signal_chart, draw_signal_chart

_MAX_SCORE_ROWS = 1000


def forecast(
    history: Table,
    forecast: Table,
    name: Hashable,
    *,
    key: Any = None,
    entity: Any = None,
    time: Hashable = "auto",
    actual: Table | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the end of one real series, and then the median and the middle 50% and 80% of its forecast.

    Where the draws differ in their times, the nth forecast row is drawn at the median of its times.

    Parameters
    ----------
    history, forecast : DataFrame
        What `TabDiTSynthesizer.forecast` was given, and what it returned. Bands need 30 draws or more.
    name : str
        The numeric column.
    key : hashable or list, optional
        The key column, or columns. Without it, the tables hold one series.
    entity : optional
        The key of the series to draw; a tuple for several key columns. By default, the forecast's first.
    time : hashable or None, default="auto"
        The column of dates or numbers to draw along. "auto" takes a column of dates if there is one,
        and None counts rows.
    actual : DataFrame, optional
        The rows that were observed afterward, which are drawn as dots.
    ax : Axes, optional
        Where to draw. By default, in a new figure.

    Returns
    -------
    Axes

    Examples
    --------
    >>> import pandas as pd
    >>> from matplotlib.figure import Figure
    >>> history = pd.DataFrame({"sales": [3, 4, 5]})
    >>> draws = pd.DataFrame({"sales": [5, 6, 7, 9], "draw": [0, 0, 1, 1]})
    >>> ax = forecast(history, draws, "sales", ax=Figure().subplots())
    """
    tables = {"history": history, "forecast": forecast}
    if actual is not None:
        tables["actual"] = actual
    chart = build_fan_chart(tables, name, key, entity, time)
    ax = _get_axes(ax)
    draw_fan_chart(ax, chart)
    return ax


def denoising(
    noisy: Table,
    denoised: Table,
    name: Hashable,
    *,
    key: Any = None,
    entity: Any = None,
    time: Hashable = "auto",
    clean: Table | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw one noisy series and its denoised version: for draws, their mean and the middle 80%.

    Parameters
    ----------
    noisy, denoised : DataFrame
        What `Denoiser.transform` or `Denoiser.sample` was given, and what it returned.
    name : str
        The channel.
    key, entity, ax
        As for `forecast`. By default, the series is the first in `denoised`.
    time : hashable or None, default="auto"
        The column of dates or numbers to draw along. "auto" takes the one that `Denoiser.fit` would, and
        None counts rows.
    clean : DataFrame, optional
        The true signal, which is drawn as a dark line.

    Returns
    -------
    Axes

    Examples
    --------
    >>> import pandas as pd
    >>> from matplotlib.figure import Figure
    >>> noisy = pd.DataFrame({"level": [3, 9, 5]})
    >>> ax = denoising(noisy, pd.DataFrame({"level": [4, 6, 6]}), "level", ax=Figure().subplots())
    """
    tables = {"noisy": noisy, "denoised": denoised}
    if clean is not None:
        tables["clean"] = clean
    chart = build_signal_chart(tables, name, key, entity, time)
    ax = _get_axes(ax)
    draw_signal_chart(ax, chart)
    return ax


def anomalies(scores: pd.DataFrame, *, n_rows: int = 12, ax: Axes | None = None) -> Axes:
    """Draw the cell scores of the least likely rows as a heat map, in which surprising cells are dark.

    Parameters
    ----------
    scores : DataFrame
        What `TabDiTSynthesizer.score_samples` returned with ``by="cell"``. Its index labels the rows. Of
        more than 20 columns, those with the lowest scores are drawn.
    n_rows : int, default=12
        The number of rows to draw, the least likely first.
    ax : Axes, optional
        Where to draw. By default, in a new figure.

    Returns
    -------
    Axes

    Examples
    --------
    >>> import pandas as pd
    >>> from matplotlib.figure import Figure
    >>> scores = pd.DataFrame({"payee": [-1.0, -25.0], "amount": [-8.0, -9.0]})
    >>> ax = anomalies(scores, ax=Figure().subplots())
    """
    lowest_scores = select_lowest_scores(
        scores, check_count("n_rows", n_rows, min_value=1, max_value=_MAX_SCORE_ROWS)
    )
    ax = _get_axes(ax)
    draw_score_map(ax, lowest_scores)
    return ax


def _get_axes(ax: Axes | None) -> Axes:
    return pyplot.subplots(figsize=(8, 3.2), layout="constrained")[1] if ax is None else ax
