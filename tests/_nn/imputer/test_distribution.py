import numpy as np
import pytest
from msgspec.structs import replace
from scipy.stats import logistic, norm

from tabdit._nn.imputer.distribution import CellDistribution
from tabdit._nn.imputer.empirical_cdf import EmpiricalCdf
from tabdit._program.cells import UNKNOWN
from tabdit._program.vocabulary import Vocabulary

UNIFORM_VOCABULARY = Vocabulary(
    (), (1,), 0, 999, bin_starts=(0,), bin_widths=(1000,), knots=(0, 999), knot_scores=(-3, 3)
)
CATEGORICAL_VOCABULARY = Vocabulary((0, 1, 2), (1, 1, 1), 0, 2)
LEVELS = np.array([0.03, 0.21, 0.5, 0.77, 0.99])


def make_distribution(vocabulary, row_count, mixture_weights, neighbor_cells, categories=None):
    parameters = {
        "missing_log_odds": 0.0,
        "mixture_weights": mixture_weights,
        "neighbor_cells": neighbor_cells,
        "locations": [-1.0, 0.5],
        "inverse_scales": [4.0, 8.0],
        "category_probabilities": categories,
    }
    rows = {
        name: None if value is None else np.array([value] * row_count) for name, value in parameters.items()
    }
    return CellDistribution(vocabulary=vocabulary, empirical_cdf=EmpiricalCdf(vocabulary), **rows)


def make_numeric_distribution(row_count):
    return make_distribution(UNIFORM_VOCABULARY, row_count, [0.3, 0.4, 0.2, 0.1], [400, 900])


def compute_cell_probabilities():
    """Return the probability of each cell from 0 to 999 under `make_numeric_distribution`."""
    edges = norm.ppf(np.arange(1001) / 1000)
    probabilities = np.diff(0.3 * logistic.cdf(edges, -1, 1 / 4) + 0.4 * logistic.cdf(edges, 0.5, 1 / 8))
    probabilities[[400, 900]] += [0.2, 0.1]
    return probabilities


def test_range_probability_matches_logistic_mixture_with_point_masses():
    starts = np.array([[0, 400, 401, 650, 7]])
    ends = np.array([[1000, 401, 900, 901, 7]])
    expected = [
        compute_cell_probabilities()[start:end].sum() for start, end in zip(starts[0], ends[0], strict=True)
    ]

    for repeat_count in (1, 2):
        actual = make_numeric_distribution(2).compute_range_probability(
            starts.repeat(repeat_count, 0), ends.repeat(repeat_count, 0)
        )
        np.testing.assert_allclose(actual, [expected] * 2, atol=1e-9)


@pytest.mark.parametrize(("low", "high"), [(-5000, 5000), (380, 700), (900, 900)])
def test_mean_matches_truncated_distribution(low, high):
    bins = tuple(range(0, 1000, 10))
    vocabulary = replace(UNIFORM_VOCABULARY, token_counts=(1,) * 100, bin_starts=bins, bin_widths=(10,) * 100)
    cells = np.arange(1000)
    expected = np.average(cells, weights=compute_cell_probabilities() * (low <= cells) * (cells <= high))

    actual = make_distribution(vocabulary, 2, [0.3, 0.4, 0.2, 0.1], [400, 900]).compute_mean(
        np.full(2, low), np.full(2, high)
    )

    # Inside a bin, cells count as equally likely.
    assert actual == pytest.approx([expected] * 2, abs=3)


@pytest.mark.parametrize(("low", "high"), [(-5000, 5000), (380, 700), (900, 900)])
def test_selected_cell_is_quantile_of_truncated_distribution(low, high):
    cumulative = (compute_cell_probabilities() * np.isin(np.arange(1000), range(low, high + 1))).cumsum()
    expected = cumulative.searchsorted(LEVELS * cumulative[-1]).tolist()
    bounds = np.full(5, low), np.full(5, high)

    assert make_numeric_distribution(5).select_cells(LEVELS, *bounds, None).tolist() == expected
    assert make_numeric_distribution(5).select_cells(None, *bounds, None).tolist() == [expected[2]] * 5


def test_bounds_outside_the_vocabulary_are_respected():
    cells = make_numeric_distribution(2).select_cells(
        None, np.array([2000, -90]), np.array([3000, -50]), None
    )
    assert cells.tolist() == [2000, -50]


def test_selected_category_is_quantile_or_allowed_mode():
    # With the copy of category 2, the probabilities are 0.4, 0.15 and 0.45.
    distribution = make_distribution(
        CATEGORICAL_VOCABULARY, 3, [0.3, 0.3, 0, 0.4], [UNKNOWN, 2], np.array([0.4, 0.15, 0.05]) / 0.6
    )
    low = np.zeros(3, np.int64)
    high = np.full(3, 2)

    assert distribution.select_cells(np.array([0.39, 0.54, 0.56]), low, high, None).tolist() == [0, 1, 2]
    allowed = np.array([[1, 1, 1], [1, 1, 0], [0, 1, 0]], bool)
    assert distribution.select_cells(None, low, high, allowed).tolist() == [2, 0, 1]
    assert distribution[np.array([0])].select_cells(None, low[:1] + 1, high[:1] - 1, None).tolist() == [1]
