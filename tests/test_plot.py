import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.dates import date2num
from matplotlib.figure import Figure
from scipy.stats.contingency import association

from tabdit import plot
from tabdit.datasets import make_transactions


@pytest.fixture
def ax():
    return Figure().subplots()


def make_repeated_series(values, entity_count=20, days=1):
    """Return `entity_count` series that each have the same `values`."""
    ids, rows = np.divmod(np.arange(entity_count * len(values)), len(values))
    dates = pd.Timestamp("2024-01-01") + pd.to_timedelta(rows * days, unit="D")
    return pd.DataFrame({"id": ids, "date": dates, "x": np.tile(values, entity_count)})


def get_histograms(ax):
    return [patch.get_data() for patch in ax.patches]


def test_category_bars_pool_rare_values_and_do_not_parse_math(ax):
    real = make_repeated_series(["$\\no$", "$\\no$", "$\\no$", "b"])
    synthetic = make_repeated_series(["$\\no$", "b", "b", "b"])
    real.loc[3, "x"] = "rare"
    assert plot.column(real, synthetic, "x", key="id", ax=ax) is ax
    ax.figure.draw_without_rendering()
    assert [label.get_text() for label in ax.get_yticklabels()] == ["$\\no$", "b", "(other)"]
    assert [bar.get_width() for bar in ax.patches] == [0.75, 19 / 80, 0, 0.25, 0.75, 0]


def test_histogram_range_excludes_rare_outlier(ax):
    real = make_repeated_series([1, 2, 2, 3])
    real.loc[3, "x"] = 10**6
    first, second = get_histograms(
        plot.column(real, make_repeated_series([1, 1, 1, 3]), "x", key="id", ax=ax)
    )
    assert first.edges.tolist() == [0.5, 1.5, 2.5, 3.5]
    assert (first.values.tolist(), second.values.tolist()) == ([0.25, 0.5, 0.25], [0.75, 0, 0.25])


def test_lengths_include_childless_parents(ax):
    parent = pd.DataFrame({"id": range(40)})
    real, synthetic = get_histograms(
        plot.lengths(
            make_repeated_series([1, 2]), make_repeated_series([1], 30), key="id", parent=parent, ax=ax
        )
    )
    assert (real.values.tolist(), synthetic.values.tolist()) == ([0.5, 0, 0.5], [0.25, 0.75, 0])


def test_gaps_shows_time_delta_distribution(ax):
    weekly = make_repeated_series([1, 2, 1], days=7)
    weekly.loc[(weekly["id"] < 10) & (weekly.index % 3 == 2), "date"] -= pd.Timedelta(days=5)
    real, synthetic = get_histograms(
        plot.gaps(weekly, make_repeated_series([1, 2, 1], days=2), key="id", ax=ax)
    )
    assert real.values[np.searchsorted(real.edges, 7) - 1] == 0.75
    assert synthetic.values[np.searchsorted(synthetic.edges, 2) - 1] == 1
    assert real.values.argmax() > synthetic.values.argmax()


def test_autocorrelation_of_periodic_series(ax):
    plot.autocorrelation(
        make_repeated_series([0, 1] * 4), make_repeated_series([0, 1, 0, -1] * 2), "x", key="id", ax=ax
    )
    np.testing.assert_allclose(ax.lines[0].get_ydata(), [-1, 1, -1, 1])
    np.testing.assert_allclose(ax.lines[1].get_ydata(), [0, -1, 0, 1], atol=1e-12)


def test_transitions_stay_within_series(ax):
    plot.transitions(
        make_repeated_series(list("aab")), make_repeated_series(list("aba")), "x", key="id", ax=ax
    )
    real, synthetic = (dots.get_sizes() > 0 for dots in ax.collections)  # aa, ab, ba, bb
    assert (real.tolist(), synthetic.tolist()) == ([True, True, False, False], [False, True, True, False])


def test_association_is_cramers_v_of_complete_rows(ax):
    rng = np.random.default_rng(0)
    kinds = rng.integers(3, size=(2, 600))
    tables = [
        pd.DataFrame(
            {"kind": np.array(list("abc"))[codes], "size": (codes + rng.integers(spread, size=600)) % 4}
        )
        for codes, spread in zip(kinds, (2, 3), strict=True)
    ]
    tables = [table.assign(size=table["size"].mask(table.index % 7 == 0)) for table in tables]
    expected = [association(pd.crosstab(table["kind"], table["size"])) for table in tables]
    assert [bar.get_width() for bar in plot.associations(*tables, ax=ax).patches] == pytest.approx(expected)


def test_pair_areas_and_association_match_joint_distribution():
    real = pd.DataFrame({"a": list("xxyy") * 10, "b": list("uuvv") * 10})
    synthetic = real.assign(b=list("uvuv") * 10)
    bars, discs = Figure().subplots(2)
    assert [bar.get_width() for bar in plot.associations(real, synthetic, ax=bars).patches] == [1, 0]
    areas = [dots.get_sizes() for dots in plot.pair(real, synthetic, "a", "b", ax=discs).collections]
    assert (np.array(areas) / np.max(areas)).tolist() == [[1, 0, 0, 1], [0.5] * 4]


@pytest.mark.parametrize(
    ("seed", "show_real", "lines"),
    [(1, False, [0, 2]), (1, True, [2, 2]), (0, False, [0, 0])],
    ids=["new series", "show_real", "copies"],
)
def test_real_series_are_drawn_only_with_show_real(seed, show_real, lines):
    real, synthetic = (make_transactions(60, random_state=state)[0] for state in (0, seed))
    axes = plot.series(
        real, synthetic, "balance", key="client_id", show_real=show_real, ax=Figure().subplots(2)
    )
    assert [sum(line.get_linestyle() == "-" for line in ax.lines) for ax in axes] == lines


def test_column_types_override_inference_and_may_name_parent_columns(ax):
    table = make_repeated_series([10, 10, 10, 20])
    plot.column(table, table, "x", key="id", column_types={"x": "category", "city": "category"}, ax=ax)
    assert [bar.get_width() for bar in ax.patches][:2] == [0.75, 0.25]


@pytest.mark.parametrize(
    ("function", "names"),
    [
        (plot.column, ["x"]),
        (plot.pair, ["x", "date"]),
        (plot.associations, []),
        (plot.lengths, []),
        (plot.gaps, []),
        (plot.autocorrelation, ["x"]),
        (plot.transitions, ["x"]),
        (plot.series, ["x"]),
    ],
)
def test_column_types_are_validated(function, names):
    table = make_repeated_series([1, 2])
    with pytest.raises(ValueError, match="unknown type 'color'"):
        function(table, table, *names, key="id", column_types={"x": "color"})


def test_new_figure_is_created_by_default():
    ax = plot.column(make_repeated_series([1, 2]), make_repeated_series([1, 2]), "date")
    assert ax.figure.number in pyplot.get_fignums()
    pyplot.close(ax.figure)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda table: plot.column(table, table, "y"), "Column 'y' is not in the real table"),
        (lambda table: plot.lengths(table, table, key=None), "requires series"),
        (lambda table: plot.gaps(table, table, key="id", time=None), "no time column"),
        (lambda table: plot.autocorrelation(table, table, "x", key="id"), "holds categories"),
        (lambda table: plot.associations(table[["x"]], table[["x"]]), "has no pairs"),
        (lambda table: plot.series(table, table, "date", key="id", ax=Figure().subplots()), "two axes"),
    ],
)
def test_invalid_arguments_raise(call, message):
    with pytest.raises(ValueError, match=message):
        call(make_repeated_series(["a", "b"]))


def make_random_walks(seed):
    steps = np.random.default_rng(seed).normal(size=(60, 40, 4)).cumsum(axis=1).reshape(-1, 4)
    return pd.DataFrame(steps, columns=list("wxyz")).assign(id=np.repeat(range(60), 40))


@pytest.mark.parametrize(
    "make_partial_copy",
    [lambda real: make_random_walks(1).assign(x=real["x"] + 0.01), lambda real: real.groupby("id").head(10)],
    ids=["one column", "truncated"],
)
def test_partial_copy_is_not_drawn(make_partial_copy):
    real = make_random_walks(0)
    _, ax = plot.series(real, make_partial_copy(real), "x", key="id", ax=Figure().subplots(2))
    assert not any(line.get_linestyle() == "-" for line in ax.lines)


def test_band_is_omitted_if_one_series_is_copied_many_times():
    real = make_random_walks(0)
    repeated = pd.concat([real[real["id"] == 0].assign(id=i) for i in range(60)])
    for synthetic, points in [(make_random_walks(1), 40), (repeated, 0)]:
        _, ax = plot.series(real, synthetic, "x", key="id", ax=Figure().subplots(2))
        assert len(ax.lines[0].get_ydata()) == points


@pytest.mark.parametrize("extreme_date", ["0001-01-01", "9999-12-31"])
def test_extreme_dates_are_drawn(extreme_date):
    table = make_repeated_series(np.array(["2024-01-01", "2024-05-01", extreme_date], "datetime64[s]"), 60)
    figure = Figure()
    first, *others = figure.subplots(3)
    plot.column(table, table, "x", key="id", ax=first)
    plot.series(table, table, "x", key="id", time="date", ax=others)
    figure.draw_without_rendering()
    real_histogram, _ = get_histograms(first)
    assert real_histogram.values.sum() == pytest.approx(1)
    assert real_histogram.values.max() >= 1 / 3
    expected_medians = date2num(table["x"].to_numpy()[:2])
    np.testing.assert_allclose(others[0].lines[0].get_ydata(orig=False)[:2], expected_medians)


def make_forecast_tables():
    """Return two series of two days, and 11 draws of two more. Draw d is (d, 10 * d) + 100 * id."""
    history = make_repeated_series([7, 8], entity_count=2)
    forecast = pd.concat(
        make_repeated_series([0, 0, draw, 10 * draw], entity_count=2)
        .query("date > '2024-01-02'")
        .assign(draw=draw)
        for draw in range(11)
    )
    return history, forecast.assign(x=forecast["x"] + 100 * forecast["id"])


def test_forecast_shows_quantiles_of_one_entity_after_history(ax):
    history, forecast = make_forecast_tables()
    actual = make_repeated_series([7, 8, 1, 2], entity_count=2).query("date > '2024-01-02'")
    assert plot.forecast(history[::-1], forecast, "x", key="id", entity=1, actual=actual, ax=ax) is ax
    ax.figure.draw_without_rendering()
    history_points, median, dots = (
        line.get_xydata() - [date2num(np.datetime64("2024-01-01")), 0] for line in ax.lines
    )
    assert history_points.tolist() == [[0, 7], [1, 8]]
    assert median.tolist() == [[2, 105], [3, 150]]
    assert dots.tolist() == [[2, 1], [3, 2]]
    wide, narrow = (np.unique(band.get_paths()[0].vertices[:, 1].round(6)) for band in ax.collections)
    assert (wide.tolist(), narrow.tolist()) == ([101, 109, 110, 190], [102.5, 107.5, 125, 175])


def test_forecast_aligns_uneven_draws_by_step_and_skips_missing_values(ax):
    history = pd.DataFrame({"hour": [1, 2], "x": [5, None]})
    forecast = pd.DataFrame(
        {"hour": [3, 4, 5, 8, 9], "x": pd.array([1, None, 3, 6, None], "Int64"), "draw": [0, 0, 1, 1, 1]}
    )
    plot.forecast(history, forecast, "x", time="hour", ax=ax)
    plot.forecast(history, forecast, "x", ax=ax)
    line_points = [line.get_xydata().tolist() for line in ax.lines]
    assert line_points == [[[1, 5]], [[4, 2], [6, 6]], [[-1, 5]], [[1, 2], [2, 6]]]


@pytest.mark.parametrize(
    ("corrupt_table", "options", "message"),
    [
        (lambda rows: rows.drop(columns="draw"), {"key": "id"}, "'forecast' has no column 'draw'"),
        (lambda rows: rows[:0], {"key": "id"}, "is empty"),
        (lambda rows: rows.astype({"x": str}), {"key": "id"}, "holds no numbers"),
        (lambda rows: rows.astype({"date": str}), {"key": "id"}, "to_datetime"),
        (lambda rows: rows, {"key": "id", "entity": 2}, "no rows of entity 2"),
        (lambda rows: rows, {"key": "id", "entity": (0, 1)}, "one value for each"),
        (lambda rows: rows, {"entity": 1}, "needs `key`"),
        (lambda rows: rows, {}, "several series"),
    ],
)
def test_forecast_rejects_invalid_input(ax, corrupt_table, options, message):
    history, forecast = make_forecast_tables()
    with pytest.raises(ValueError, match=message):
        plot.forecast(history, corrupt_table(forecast), "x", ax=ax, **options)


@pytest.mark.parametrize(("time", "expected_x"), [("auto", [10, 20, 30]), (None, [1, 2, 3])])
def test_denoising_shows_one_entity_with_the_mean_and_band_of_its_draws(ax, time, expected_x):
    noisy = pd.DataFrame({"id": [0, 0, 1, 1, 1], "step": [10, 20, 10, 20, 30], "x": [0, 0, 3, 9, 5]})
    draws = pd.concat([noisy.assign(x=noisy["x"] + draw, draw=draw) for draw in range(11)])
    clean = noisy.assign(x=1)
    assert plot.denoising(noisy, draws, "x", key="id", entity=1, time=time, clean=clean, ax=ax) is ax
    lines = {line.get_label(): line.get_xydata().T.tolist() for line in ax.lines}
    expected_values = {"noisy": [3, 9, 5], "clean": [1, 1, 1], "denoised": [8, 14, 10]}
    assert lines == {label: [expected_x, values] for label, values in expected_values.items()}
    band_values = ax.collections[0].get_paths()[0].vertices[:, 1]
    assert (band_values.min(), band_values.max()) == pytest.approx((3 + 1, 9 + 9))


def test_denoising_of_several_series_requires_key(ax):
    table = make_repeated_series([1, 2])
    with pytest.raises(ValueError, match="pass `key`"):
        plot.denoising(table, table, "x", time="date", ax=ax)


def test_anomaly_map_has_the_least_likely_rows_first_and_does_not_parse_math(ax):
    scores = pd.DataFrame(
        {"$\\no$": [-1.0, -25.0, -2.0], "amount": [-8.0, -9.0, -12.0]}, index=["a", "b", "c"]
    )

    plot.anomalies(scores, n_rows=2, ax=ax).figure.draw_without_rendering()

    assert [label.get_text() for label in ax.get_yticklabels()] == ["b", "c"]
    assert ax.images[0].get_array().tolist() == [[-25, -9], [-2, -12]]
    with pytest.raises(TypeError, match="by='cell'"):
        plot.anomalies(scores.sum(axis=1), ax=ax)
