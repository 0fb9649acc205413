"""The noise mechanisms of differential privacy: the only paths from the data to a private model.

Two data sets are neighbors if one has one more entity, with all its rows. All randomness here comes from
the operating system, so `random_state` cannot reproduce it.
"""

import math
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.special import ndtri

from tabdit._privacy.dependencies import import_opendp
from tabdit._program.segments import Segments

_UNIFORM_BITS = 52
# A noise scale is this much above its theoretical value, because OpenDP rounds privacy losses up.
_SCALE_MARGIN = 1 + 1e-9


def draw_secret_uniform(count: int) -> np.ndarray:
    """Return (count,) float64 values strictly between 0 and 1, from the operating system's generator."""
    bits = np.frombuffer(os.urandom(8 * count), np.uint64) >> np.uint64(64 - _UNIFORM_BITS)
    return (bits + 0.5) / 2**_UNIFORM_BITS


def select_one_row_per_entity(entity_indices: np.ndarray) -> np.ndarray:
    """Return the index of one uniformly random row of each entity in the (rows,) `entity_indices`."""
    order = np.argsort(entity_indices, kind="stable")
    segments = Segments(np.unique(entity_indices, return_counts=True)[1])
    offsets = (draw_secret_uniform(len(segments.lengths)) * segments.lengths).astype(np.int64)
    return order[segments.starts + offsets]


def compute_gaussian_scale(rho: float) -> float:
    """Return the standard deviation that gives `rho`-zCDP to a count to which an entity adds at most 1."""
    return _SCALE_MARGIN / math.sqrt(2 * rho)


def _run_measurement(measurement: Any, data: Any, distance: Any, max_loss: Any) -> Any:
    """Run an OpenDP measurement, after its privacy map has confirmed `max_loss` at this input `distance`."""
    if np.any(np.greater(measurement.map(distance), max_loss)):
        raise RuntimeError(f"A mechanism would cost {measurement.map(distance)}, more than {max_loss}.")
    return measurement(data)


def release_count(count: int, epsilon: float) -> int:
    """Return the number of entities with discrete Laplace noise. This is `epsilon`-DP."""
    opendp = import_opendp()
    space = opendp.atom_domain(T="i64"), opendp.absolute_distance(T="i64")
    measurement = opendp.m.make_laplace(*space, _SCALE_MARGIN / epsilon)
    return _run_measurement(measurement, count, 1, epsilon)


def release_histogram(counts: np.ndarray, rho: float) -> np.ndarray:
    """Return the (bins,) entity counts of public bins with discrete Gaussian noise. This is `rho`-zCDP."""
    opendp = import_opendp()
    space = opendp.vector_domain(opendp.atom_domain(T="i64")), opendp.l2_distance(T="f64")
    measurement = opendp.m.make_gaussian(*space, compute_gaussian_scale(rho))
    return np.array(_run_measurement(measurement, counts.tolist(), 1.0, rho), np.int64)


def release_frequent_keys(counts: Mapping[str, int], rho: float, delta: float) -> dict[str, int]:
    """Return the keys whose noisy entity count exceeds a threshold, sorted, with those counts.

    This is `delta`-approximate `rho`-zCDP: a key of one entity appears with probability at most `delta`.
    """
    opendp = import_opendp()
    domain = opendp.map_domain(opendp.atom_domain(T=str), opendp.atom_domain(T="i64"))
    metric = opendp.l02inf_distance(opendp.absolute_distance(T="i64"))
    scale = compute_gaussian_scale(rho)
    threshold = 2 + math.ceil(-scale * ndtri(delta / 2))
    measurement = opendp.m.make_gaussian_threshold(domain, metric, scale, threshold)
    # OpenDP takes C strings, which cannot hold every text, so it gets the position of each key.
    keys = list(counts)
    counts_by_position = {str(position): int(counts[key]) for position, key in enumerate(keys)}
    released = _run_measurement(measurement, counts_by_position, (1, 1, 1), (rho, delta))
    return dict(sorted((keys[int(position)], count) for position, count in released.items()))


def release_sum(total: np.ndarray, noise_multiplier: float) -> np.ndarray:
    """Return a (n,) sum of vectors, one for each entity and of norm at most 1, with Gaussian noise.

    The result is rounded to float32, which discards the low bits in which floating-point noise is irregular.
    """
    noise = noise_multiplier * ndtri(draw_secret_uniform(len(total)))
    return (total + noise).astype(np.float32)
