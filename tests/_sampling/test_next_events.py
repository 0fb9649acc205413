from itertools import pairwise

import numpy as np
import pytest

from tabdit._sampling.next_events import invert_survival

EDGES = np.array([0, 10, 20, 40])
QUANTILES = (np.arange(2000) + 0.5) / 2000


def sample_deltas(min_delta, has_open_tail):
    """Every hazard is 1/2, so the bins have the probabilities 1/2, 1/4 and 1/8."""
    hazards = np.full((len(QUANTILES), 3), 0.5)
    return invert_survival(hazards, EDGES, np.full(len(QUANTILES), min_delta), QUANTILES, has_open_tail)


@pytest.mark.parametrize(
    ("min_delta", "expected"),
    [(0, [1 / 2, 1 / 4, 1 / 8, 1 / 8]), (15, [0, 1 / 3, 1 / 3, 1 / 3]), (50, [0, 0, 0, 1])],
)
def test_inactivity_makes_the_end_of_the_series_more_likely(min_delta, expected):
    deltas = sample_deltas(min_delta, has_open_tail=False)

    fractions = [np.mean((deltas >= low) & (deltas < high)) for low, high in pairwise(EDGES)]
    np.testing.assert_allclose([*fractions, np.isinf(deltas).mean()], expected, atol=1e-3)


@pytest.mark.parametrize(("min_delta", "expected"), [(0, 1 / 32), (80, 1 / 2)])
def test_open_tail_halves_the_survival_with_each_doubling_like_the_last_bin(min_delta, expected):
    assert np.mean(sample_deltas(min_delta, has_open_tail=True) > 160) == pytest.approx(expected, abs=1e-3)
