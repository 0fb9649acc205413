import numpy as np
import pytest

from tabdit._program.cells import MISSING, UNKNOWN
from tabdit._training.dependence import compute_design_effects, compute_p_values


def get_pair_p_values(cells, design_effects=None):
    """Return the p-value of each pair of columns, in the order (0, 1), (0, 2) and so on."""
    column_count = cells.shape[1]
    design_effects = np.ones((column_count, column_count)) if design_effects is None else design_effects
    return compute_p_values(cells, np.ones(column_count, bool), design_effects)[
        np.triu_indices(column_count, 1)
    ]


@pytest.mark.parametrize("row_count", [10, 30, 100, 2000])
def test_false_positive_rate_is_at_most_nominal(row_count):
    rng = np.random.default_rng(row_count)
    numbers = rng.integers(1000, size=(row_count, 20))
    numbers[rng.random(numbers.shape) < 0.1] = MISSING
    rare_flags = rng.random((row_count, 20)) < 0.05
    cells = np.column_stack([numbers, rare_flags, rng.integers(4, size=(row_count, 20))])

    p_values = get_pair_p_values(cells)

    assert np.mean(p_values < 0.01) <= 0.015
    assert p_values.min() > 0.01 / len(p_values)


@pytest.mark.parametrize(
    "transform",
    [np.negative, np.abs, lambda cells: np.where(cells > 0, MISSING, 1)],
    ids=["monotonic", "symmetric", "missingness"],
)
def test_dependence_is_detected(transform):
    cells = np.random.default_rng(0).integers(-500, 500, 100)

    assert get_pair_p_values(np.column_stack([cells, transform(cells)]))[0] < 1e-9


def test_each_term_of_a_long_sum_is_detected():
    terms = np.random.default_rng(0).integers(1000, size=(100, 12))

    assert get_pair_p_values(np.column_stack([terms.sum(axis=1), terms]))[:12].max() < 1e-9


def test_unknown_cells_in_the_same_rows_are_no_dependence():
    cells = np.random.default_rng(0).integers(1000, size=(200, 2))
    cells[::4] = UNKNOWN

    assert get_pair_p_values(cells)[0] > 0.01


def test_columns_that_are_constant_within_series_count_once_per_series():
    cells = np.random.default_rng(0).integers(1000, size=(30, 10)).repeat(20, axis=0)

    design_effects = compute_design_effects(cells, np.tile(np.arange(20), 30))

    np.testing.assert_allclose(design_effects, 20)
    assert get_pair_p_values(cells).min() < 1e-9
    assert get_pair_p_values(cells, design_effects).min() > 1e-3
