"""Validate the counts and seeds that public functions take."""

from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

type Seed = int | np.random.RandomState | np.random.Generator | None

_SEED_LIMIT = 2**62


def check_count(name: str, value: Any, *, min_value: int, max_value: int | None = None) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be an integer, not {value!r}.")
    if int(value) < min_value:
        raise ValueError(f"{name} must be at least {min_value}, not {value}.")
    if max_value is not None and int(value) > max_value:
        raise ValueError(
            f"{name} must be at most {max_value:,}, not {value:,}. Split the request into calls."
        )
    return int(value)


def draw_seed(random_state: Any) -> int:
    """Return a seed drawn from `random_state`. None gives fresh entropy, not NumPy's global state."""
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(_SEED_LIMIT, dtype=np.int64))
    if random_state is not None and not isinstance(random_state, np.random.Generator):
        random_state = check_count("random_state", random_state, min_value=0)
    return int(np.random.default_rng(random_state).integers(_SEED_LIMIT))


def make_random_state(random_state: Seed) -> np.random.RandomState:
    """Return a RandomState. None gives fresh entropy, not NumPy's global state, and a Generator advances."""
    if random_state is None:
        return np.random.RandomState()
    if isinstance(random_state, np.random.Generator):
        return np.random.RandomState(random_state.bit_generator)
    return check_random_state(random_state)
