"""Convert between noise scales and (epsilon, delta), and record what a private fit spends."""

import math
import warnings
from collections.abc import Callable, Sequence
from functools import lru_cache

import pandas as pd
from msgspec import Struct
from msgspec.structs import astuple

from tabdit._privacy.dependencies import import_opendp, import_rdp_analysis
from tabdit._privacy.mechanisms import compute_gaussian_scale

# Small budgets have their best Rényi order among the large ones. Fractional orders are slow to compute.
_RENYI_ORDERS = (*range(2, 17), 18, 20, 24, 28, 32, 40, 48, 64, 96, 128, 192, 256, 512, 1024)
_MIN_NOISE_SCALE = 0.1
_MAX_NOISE_SCALE = 1e9
_SEARCH_TOLERANCE = 1.002


class LedgerEntry(Struct, frozen=True, forbid_unknown_fields=True):
    """One mechanism, which is (`epsilon`, `delta`)-DP given the outputs of those before it."""

    release: str
    mechanism: str
    epsilon: float
    delta: float
    details: str


def make_ledger_frame(entries: Sequence[LedgerEntry]) -> pd.DataFrame:
    return pd.DataFrame(map(astuple, entries), columns=list(LedgerEntry.__struct_fields__))


def _find_noise_scale(compute_epsilon: Callable[[float], float], epsilon: float) -> float:
    """Return nearly the smallest noise scale for which the decreasing `compute_epsilon` is in the budget."""
    low = _MIN_NOISE_SCALE
    high = 1.0
    while not compute_epsilon(high) <= epsilon:
        if high > _MAX_NOISE_SCALE:
            raise ValueError("epsilon is too small for the accountant at this delta. Increase either one.")
        low = high
        high *= 10
    while high > low * _SEARCH_TOLERANCE:
        middle = math.sqrt(low * high)
        if compute_epsilon(middle) <= epsilon:
            high = middle
        else:
            low = middle
    return high


def compute_zcdp_epsilon(rho: float, delta: float) -> float:
    """Return the epsilon at `delta` of any mechanism that is `rho`-zCDP."""
    opendp = import_opendp()
    space = opendp.atom_domain(T="i64"), opendp.absolute_distance(T="i64")
    # OpenDP converts measurements. This one stands for `rho`, less the margin of its scale.
    measurement = opendp.m.make_gaussian(*space, compute_gaussian_scale(rho * (1 + 1e-6)))
    return opendp.c.make_zCDP_to_approxDP(measurement).map(1).epsilon(delta)


@lru_cache
def find_zcdp_budget(epsilon: float, delta: float) -> float:
    """Return a rho for which `rho`-zCDP implies (`epsilon`, `delta`)-DP."""
    scale = _find_noise_scale(lambda scale: compute_zcdp_epsilon(0.5 / scale**2, delta), epsilon)
    return 0.5 / scale**2


def compute_sgd_epsilon(noise_multiplier: float, sample_rate: float, step_count: int, delta: float) -> float:
    """Return the epsilon at `delta` of `step_count` Gaussian mechanisms, each on a Poisson sample."""
    analysis = import_rdp_analysis()
    orders = list(_RENYI_ORDERS)
    rdp = analysis.compute_rdp(
        q=sample_rate, noise_multiplier=noise_multiplier, steps=step_count, orders=orders
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Optimal order is the")  # every order gives a valid bound
        return max(float(analysis.get_privacy_spent(orders=orders, rdp=rdp, delta=delta)[0]), 0.0)


@lru_cache
def find_noise_multiplier(epsilon: float, delta: float, sample_rate: float, step_count: int) -> float:
    """Return a noise multiplier with which DP-SGD is (`epsilon`, `delta`)-DP."""
    return _find_noise_scale(
        lambda scale: compute_sgd_epsilon(scale, sample_rate, step_count, delta), epsilon
    )
