"""Select the figures of a report, and render them as SVG."""

import warnings
from base64 import b64encode
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from io import BytesIO
from typing import Any, NamedTuple

import numpy as np
from matplotlib import style
from matplotlib.figure import Figure

from tabdit.metrics._comparison import Column, Comparison
from tabdit.metrics._derived_columns import compute_time_deltas
from tabdit.metrics._plots import comparisons
from tabdit.metrics._plots.binning import compute_associations
from tabdit.metrics._plots.examples import ExampleSelection, select_examples

_MAX_COLUMNS_PER_SECTION = 6
_MAX_DISTRIBUTION_FIGURES = 9  # of a wide table
_MAX_PAIR_FIGURES = 5
_MAX_WIDE_PAIR_FIGURES = 2
_MAX_SERIES_FIGURES = 4
_STYLE = {
    "font.size": 8.5,
    "axes.titlesize": 10,
    "axes.titleweight": "bold",
    "axes.titley": 1.0,  # a fixed position saves two layout passes
    "axes.edgecolor": "#9aa3ad",
    "svg.fonttype": "none",  # the browser renders the text, and has fonts for every script
    "svg.hashsalt": "tabdit",
}


class _Layout(NamedTuple):
    size_inches: tuple[float, float]
    axes_count: int = 1


_STANDARD_LAYOUT = _Layout((3.7, 2.5))
_TALL_LAYOUT = _Layout((3.7, 3.1))
_WIDE_LAYOUT = _Layout((11.1, 2.3), axes_count=2)


class RenderedFigure(NamedTuple):
    data_uri: str
    description: str
    is_wide: bool


class Section(NamedTuple):
    title: str
    caption: str
    figures: list[RenderedFigure]


@contextmanager
def _use_report_style() -> Iterator[None]:
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def render_cardinality_section(comparisons_of_counts: Sequence[Comparison]) -> Section:
    """Render the only column of each comparison, which holds the child counts of parent rows."""
    with _use_report_style():
        figures = [
            figure
            for data in comparisons_of_counts
            for figure in _render_column_figures(comparisons.draw_column, data, data.columns)
        ]
    return Section("Children per parent row", "The fraction of parent rows with each count.", figures)


def render_sections(
    data_with_holdout: Comparison, ranked_subjects: Sequence[str], show_real: bool, rng: np.random.Generator
) -> list[Section]:
    """Render all non-empty sections, with the columns in the order of `ranked_subjects`."""

    def get_column_rank(column: Column) -> int:
        ranks = (i for i, subject in enumerate(ranked_subjects) if subject.startswith(column.quoted_caption))
        return next(ranks, len(ranked_subjects))

    data = data_with_holdout.drop_holdout()
    columns = sorted(data.columns, key=get_column_rank)
    with _use_report_style():
        sections = list(_render_row_sections(data, columns))
        if not data.has_independent_rows:
            select_column_examples = partial(select_examples, data_with_holdout, show_real=show_real, rng=rng)
            sections += _render_series_sections(data, columns, select_column_examples)
    return [section for section in sections if section.figures]


def _render_distribution_section(title: str, data: Comparison, columns: Sequence[Column]) -> Section:
    caption = "The fraction of rows with each value. The outermost bars include all values beyond them."
    if data.is_wide:
        caption += f" Of {len(columns):,} columns, {_MAX_DISTRIBUTION_FIGURES} are shown."
        columns = columns[:_MAX_DISTRIBUTION_FIGURES]
    return Section(title, caption, _render_column_figures(comparisons.draw_column, data, columns))


def _render_row_sections(data: Comparison, columns: list[Column]) -> Iterator[Section]:
    yield _render_distribution_section("Columns", data, columns)
    if data.has_synthetic_parents:
        parents = data.make_parent_comparison()
        yield _render_distribution_section("Parent columns", parents, parents.columns)
    if len(columns) > 1:
        associations = compute_associations(data)
        figures = [
            _render_figure(
                "associations", comparisons.draw_associations, data, associations, layout=_TALL_LAYOUT
            )
        ]
        pair_count = _MAX_WIDE_PAIR_FIGURES if data.is_wide else _MAX_PAIR_FIGURES
        for i, j in associations[["first", "second"]].head(pair_count).to_numpy():
            pair = (data.columns[i], data.columns[j])
            description = " and ".join(column.caption for column in pair)
            figures.append(
                _render_figure(description, comparisons.draw_pair, data, *pair, layout=_TALL_LAYOUT)
            )
        caption = (
            "Areas are fractions of rows: discs are real, rings synthetic. In a good sample they coincide."
        )
        yield Section("Pairs of columns", caption, figures)


def _render_series_sections(
    data: Comparison, columns: list[Column], select_column_examples: Callable[[Column], ExampleSelection]
) -> Iterator[Section]:
    title = "Lengths"
    figures = [_render_figure("lengths", comparisons.draw_lengths, data)]
    if data.time_column:
        title = "Lengths and time deltas"
        time_deltas = compute_time_deltas(data, data.time_column)
        figures.append(_render_figure("time deltas", comparisons.draw_column, data, time_deltas))
    yield Section(title, "The distributions of rows per series, and of the time between rows.", figures)

    if data.is_wide:
        columns = columns[:_MAX_COLUMNS_PER_SECTION]
    categorical = [column for column in columns if column.kind == "category"]
    numeric = [column for column in columns if column.kind != "category" and column is not data.time_column]
    yield Section(
        "Autocorrelation",
        "The correlation of a value with the one a given number of rows earlier, averaged over the series.",
        _render_column_figures(comparisons.draw_autocorrelation, data, numeric[:_MAX_COLUMNS_PER_SECTION]),
    )
    yield Section(
        "Transitions",
        "The probability of the next category, given the current one. Discs (real) and rings (synthetic) "
        "should coincide.",
        _render_column_figures(
            comparisons.draw_transitions, data, categorical[:_MAX_COLUMNS_PER_SECTION], _TALL_LAYOUT
        ),
    )
    figures = []
    for column in numeric[:_MAX_SERIES_FIGURES]:
        examples = select_column_examples(column)
        figures.append(
            _render_figure(
                column.caption, comparisons.draw_series, data, column, examples, layout=_WIDE_LAYOUT
            )
        )
    yield Section(
        "Series side by side",
        "A band holds the middle 80% of the series at each row, around their dashed median. Solid lines are "
        "single series; synthetic ones that lie near a real one are not drawn.",
        figures,
    )


def _render_column_figures(
    draw_plot: Callable[..., None],
    data: Comparison,
    columns: Sequence[Column],
    layout: _Layout = _STANDARD_LAYOUT,
) -> list[RenderedFigure]:
    return [_render_figure(column.caption, draw_plot, data, column, layout=layout) for column in columns]


def _render_figure(
    description: str, draw_plot: Callable[..., None], *arguments: Any, layout: _Layout = _STANDARD_LAYOUT
) -> RenderedFigure:
    figure = Figure(figsize=layout.size_inches, layout="constrained")
    draw_plot(figure.subplots(1, layout.axes_count), *arguments)
    svg_buffer = BytesIO()
    figure.savefig(svg_buffer, format="svg", metadata={"Date": None})
    data_uri = "data:image/svg+xml;base64," + b64encode(svg_buffer.getvalue()).decode()
    return RenderedFigure(data_uri, description, is_wide=layout.axes_count > 1)
