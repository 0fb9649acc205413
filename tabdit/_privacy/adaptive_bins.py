"""Release the distribution of integers whose range is not public, by refining a histogram in rounds.

The first round has one bin for each sign and power of two. Each later round splits the bins that hold many
entities, which resolves narrow ranges and frequent exact values. Bins depend only on earlier noisy counts.
"""

from dataclasses import dataclass

import numpy as np

from tabdit._privacy.histograms import HistogramBudget, NoisyCounts

_POWERS_OF_TWO = 2 ** np.arange(62, dtype=np.int64)
_MAGNITUDE_EDGES = np.concatenate([-_POWERS_OF_TWO[::-1], [0], _POWERS_OF_TWO])
_MAGNITUDE_SHARE = 0.34
_REFINEMENT_ROUNDS = 3
# In standard deviations of the noise: what shows that a bin is occupied, depending on the prior evidence.
_ISOLATED_Z_SCORE = 4.5
_SIGNIFICANT_Z_SCORE = 3
_ADJACENT_Z_SCORE = 2
_WINDOW_SIZES = (1, 2, 4, 8)
_MAX_PARTS = 64
# The count of a bin that seems empty. It is positive, so that rules can still select the bin.
EMPTY_BIN_COUNT = 0.05
# A significant bin of at most this width is split into exact values.
_MAX_ENUMERATED_WIDTH = 32


@dataclass(frozen=True)
class Bins:
    edges: np.ndarray  # (bins + 1,) ascending; bin i holds the integers in [edges[i], edges[i + 1])
    counts: np.ndarray  # (bins,) noisy entity counts, at least EMPTY_BIN_COUNT

    @property
    def entropy(self) -> float:
        """In nats, of integers that are uniform within each bin."""
        probabilities = self.counts / self.counts.sum()
        return float(probabilities @ np.log(np.diff(self.edges) / probabilities))


def find_occupied_range(histogram: NoisyCounts, boundary: int = 0) -> range | None:
    """Return the bins from the first to the last occupied one, or None if the counts may be pure noise.

    The range grows over adjacent bins with weaker evidence, but not across the edge with index `boundary`.
    """
    for size in _WINDOW_SIZES:
        sums = np.convolve(histogram.counts, np.ones(size), "valid")
        (starts,) = np.nonzero(sums > _ISOLATED_Z_SCORE * histogram.noise_scale * np.sqrt(size))
        if len(starts):
            break
    else:
        return None
    if size == 1:
        start = int(starts[0])
        stop = int(starts[-1]) + 1
    else:
        start = int(sums.argmax())
        stop = start + size
    is_occupied = histogram.exceeds_noise(_ADJACENT_Z_SCORE)
    while start not in (0, boundary) and is_occupied[start - 1]:
        start -= 1
    while stop not in (len(is_occupied), boundary) and is_occupied[stop]:
        stop += 1
    return range(start, stop)


def release_bins(
    budget: HistogramBudget, values: np.ndarray, entity_indices: np.ndarray, share: float
) -> Bins | None:
    """Return the bins of the (rows,) integer `values`, or None if too few entities have one."""

    def count_values(edges: np.ndarray, round_share: float) -> NoisyCounts:
        bin_indices = np.searchsorted(edges, values, side="right") - 1
        return budget.count_bins(bin_indices, entity_indices, len(edges) - 1, round_share)

    histogram = count_values(_MAGNITUDE_EDGES, share * _MAGNITUDE_SHARE)
    occupied = find_occupied_range(histogram, boundary=len(_POWERS_OF_TWO))
    if occupied is None:
        return None
    edges = _MAGNITUDE_EDGES[occupied.start : occupied.stop + 1]
    bins = Bins(edges, histogram.counts[occupied].clip(min=EMPTY_BIN_COUNT))
    for _ in range(_REFINEMENT_ROUNDS):
        edges = _split_bins(bins, histogram.noise_scale)
        histogram = count_values(edges, share * (1 - _MAGNITUDE_SHARE) / _REFINEMENT_ROUNDS)
        bins = _merge_sparse_bins(edges, histogram, bins.edges) or bins
    return bins


def _split_bins(bins: Bins, noise_scale: float) -> np.ndarray:
    """Return finer edges, such that most parts of an evenly filled bin have a significant count."""
    widths = np.diff(bins.edges)
    part_counts = (bins.counts // (_SIGNIFICANT_Z_SCORE * noise_scale)).clip(max=_MAX_PARTS).astype(np.int64)
    part_counts = np.where((widths <= _MAX_ENUMERATED_WIDTH) & (part_counts > 1), widths, part_counts)
    # The outer bins are always bisected, which tightens the range.
    part_counts[[0, -1]] = part_counts[[0, -1]].clip(min=2)
    starts = [
        start + width * part // part_count
        for start, width, part_count in zip(
            bins.edges[:-1].tolist(), widths.tolist(), part_counts.clip(1, widths).tolist(), strict=True
        )
        for part in range(part_count)
    ]
    return np.array([*starts, bins.edges[-1]], np.int64)


def _merge_sparse_bins(edges: np.ndarray, histogram: NoisyCounts, coarse_edges: np.ndarray) -> Bins | None:
    """Merge each run of insignificant bins between two `coarse_edges`, and drop the empty outer bins."""
    is_significant = histogram.exceeds_noise(_SIGNIFICANT_Z_SCORE)
    is_start = is_significant | np.roll(is_significant, 1) | np.isin(edges[:-1], coarse_edges)
    starts = np.flatnonzero(is_start)
    counts = np.add.reduceat(histogram.counts, starts)
    noise_scales = histogram.noise_scale * np.sqrt(np.diff(starts, append=len(is_start)))
    is_occupied = counts > _ADJACENT_Z_SCORE * noise_scales
    occupied = np.flatnonzero(is_occupied)
    if not len(occupied):
        return None
    counts = np.where(is_occupied, counts, EMPTY_BIN_COUNT)
    merged_edges = np.append(edges[starts], edges[-1])
    return Bins(merged_edges[occupied[0] : occupied[-1] + 2], counts[occupied[0] : occupied[-1] + 1])
