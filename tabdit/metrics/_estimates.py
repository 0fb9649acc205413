"""A score with its confidence interval, and the random generator that the metrics draw from."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tabdit._arguments import Seed

_RESAMPLE_COUNT = 40


class Estimate(NamedTuple):
    value: float
    margin: float  # the half-width of a 95% confidence interval


def make_generator(random_state: Seed) -> np.random.Generator:
    if isinstance(random_state, np.random.RandomState):
        return np.random.default_rng(random_state.randint(2**31))
    return np.random.default_rng(random_state)


def bootstrap_score(
    compute_score: Callable[[np.ndarray], float], entity_ids: np.ndarray, rng: np.random.Generator
) -> Estimate:
    """Return a score and its margin under a Bayesian bootstrap of the (samples,) `entity_ids`.

    `compute_score` takes (samples,) weights.
    """
    entity_count = entity_ids.max() + 1
    scores = [compute_score(rng.exponential(size=entity_count)[entity_ids]) for _ in range(_RESAMPLE_COUNT)]
    return Estimate(float(compute_score(np.ones(len(entity_ids)))), 2 * float(np.std(scores, ddof=1)))
