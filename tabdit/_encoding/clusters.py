"""Finer bins for a number whose values are concentrated in narrow clusters, such as towns' coordinates.

Each privacy unit counts once in a bin, so the repeated values of one entity are not a cluster.
"""

import numpy as np
import pandas as pd
from scipy.special import xlogy

from tabdit._privacy.policy import PrivacyPolicy
from tabdit._program.vocabulary import NO_CLUSTER

_BASE = 10
_MAX_SPLIT_BINS = 60
# A bin is split if its next digit gains this many nats over the other bins' digits, in total and per unit.
_MIN_SPLIT_GAIN = 12
_MIN_SPLIT_GAIN_PER_UNIT = 0.4
# The bins are kept as they are unless those that split hold this fraction of the rows.
_MIN_SPLIT_ROW_FRACTION = 0.2
# The density between two clusters is below this fraction of both peaks.
_MAX_VALLEY_RATIO = 0.5
_MIN_CLUSTER_UNITS = 10
_MIN_CLUSTER_COUNT = 3


def refine_bins(
    values: np.ndarray,
    widths: np.ndarray,
    privacy_units: np.ndarray,
    bounds: tuple[int, int],
    policy: PrivacyPolicy,
) -> pd.DataFrame | None:
    """Return the `start`, `width`, `count` and `cluster` of each bin, or None if `values` are not clustered.

    The arrays are (rows,), and `widths` are those of the rows' decimal bins. A part of a split bin that lacks
    support has the count 1, whether or not it has rows.
    """
    rows = pd.DataFrame({"value": values, "width": widths, "unit": privacy_units})
    rows["start"] = values // widths * widths
    parts: list[pd.DataFrame] = []
    is_pending = widths >= _BASE
    while is_pending.any() and len(parts) < _MAX_SPLIT_BINS:
        split_bins = _find_clustered_bins(rows[is_pending], bounds, policy)[: _MAX_SPLIT_BINS - len(parts)]
        is_split = is_pending & rows["start"].isin([start for start, _ in split_bins]).to_numpy()
        if not parts and is_split.mean() < _MIN_SPLIT_ROW_FRACTION:
            return None
        for start, width in split_bins:
            part_width = width // _BASE
            parts.append(pd.DataFrame({"start": start + part_width * np.arange(_BASE), "width": part_width}))
        rows.loc[is_split, "width"] //= _BASE
        rows["start"] = rows["value"] // rows["width"] * rows["width"]
        is_pending = is_split & (rows["width"] >= _BASE).to_numpy()
    if not parts:
        return None

    statistics = rows.groupby(["start", "width"])["unit"].agg(count="size", support="nunique").reset_index()
    bins = statistics.merge(pd.concat(parts), how="outer", indicator="origin")
    # A part that was split again shares its start with its own first part, which is narrower.
    bins = bins.sort_values(["start", "width"]).drop_duplicates("start")
    bins = bins[(bins["start"] <= bounds[1]) & (bins["start"] + bins["width"] > bounds[0])]
    support = bins["support"].fillna(0).to_numpy()
    is_supported = policy.select_categories(support)
    bins["count"] = np.where(is_supported | (bins["origin"] == "left_only"), bins["count"], 1).astype(
        np.int64
    )
    bins["cluster"] = _assign_clusters(
        bins["start"].to_numpy(), bins["width"].to_numpy(), support * is_supported
    )
    return bins if bins["cluster"].max() + 1 >= _MIN_CLUSTER_COUNT else None


def _find_clustered_bins(
    rows: pd.DataFrame, bounds: tuple[int, int], policy: PrivacyPolicy
) -> list[tuple[int, int]]:
    """Return the start and the width of each bin that should be split, in descending order of gain."""
    digits = (rows["value"] - rows["start"]) // (rows["width"] // _BASE)
    observations = rows[["start", "width", "unit"]].assign(digit=digits).drop_duplicates()
    table = observations.groupby(["start", "width", "digit"]).size().unstack(fill_value=0)
    counts = table.reindex(columns=range(_BASE), fill_value=0).to_numpy()
    starts, widths = (table.index.get_level_values(name).to_numpy() for name in ("start", "width"))
    edges = starts[:, None] + widths[:, None] // _BASE * np.arange(_BASE + 1)
    overlaps = np.diff(edges.clip(bounds[0], bounds[1] + 1)).astype(float)

    # Digit tokens already model a pattern that the bins of one width share, such as round prices.
    shared_counts = (widths[:, None] == widths) @ counts - counts + 1
    totals = counts.sum(1, keepdims=True)
    gains = np.full(len(counts), np.inf)
    for weights in (overlaps, overlaps * shared_counts):
        expected_counts = totals * weights / weights.sum(1, keepdims=True)
        gains = np.minimum(gains, xlogy(counts, counts / expected_counts.clip(min=1e-9)).sum(1))
    is_clustered = gains >= np.maximum(_MIN_SPLIT_GAIN, _MIN_SPLIT_GAIN_PER_UNIT * totals[:, 0])
    is_clustered &= policy.select_categories(counts.max(1))
    order = np.argsort(-gains, kind="stable")
    return [(int(starts[index]), int(widths[index])) for index in order if is_clustered[index]]


def _assign_clusters(starts: np.ndarray, widths: np.ndarray, support: np.ndarray) -> np.ndarray:
    """Return the cluster of each of the ascending (bins,), or NO_CLUSTER. Density minima separate them."""
    densities = support / widths
    boundaries = {0, len(starts), *(np.flatnonzero(starts[1:] > starts[:-1] + widths[:-1]) + 1).tolist()}
    for index in np.argsort(densities, kind="stable").tolist():
        first = max(boundary for boundary in boundaries if boundary <= index)
        end = min(boundary for boundary in boundaries if boundary > index)
        # The upper end of the valley's sampling error keeps noise from splitting a cluster.
        valley = (support[index] + np.sqrt(support[index])) / widths[index]
        peak = min(densities[first:index].max(initial=0), densities[index + 1 : end].max(initial=0))
        if valley < _MAX_VALLEY_RATIO * peak:
            boundaries.add(index)
    segments = np.searchsorted(sorted(boundaries), np.arange(len(starts)), side="right")
    is_clustered = (support > 0) & (np.bincount(segments, support)[segments] >= _MIN_CLUSTER_UNITS)
    clusters = np.full(len(starts), NO_CLUSTER)
    clusters[is_clustered] = np.unique(segments[is_clustered], return_inverse=True)[1]
    return clusters
