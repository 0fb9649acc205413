"""The tokenization of one field's integer codes."""

from functools import cached_property

import numpy as np
from msgspec import Struct

from tabdit._program.arrays import (
    Array,
    get_namespace,
    get_table_like,
    search_sorted,
)
from tabdit._program.cells import is_finite

NO_CLUSTER = -1
PROBES_PER_BIN = 10


class Vocabulary(Struct, frozen=True, dict=True, forbid_unknown_fields=True):
    """Variable-range decimal tokens.

    A code's first token is an exact value, if it is frequent, or a bin (sign, magnitude and leading digits).
    Within a bin, `digit_pair_count` two-digit tokens follow, and any remaining digits are uniform.
    Categories are exact values without an order, and so without `knots`.
    """

    exact_values: tuple[int, ...]
    token_counts: tuple[int, ...]  # of the exact values, then of the bins
    low: int  # codes outside low..high are sampled only if a rule requires it
    high: int
    bin_starts: tuple[int, ...] = ()
    bin_widths: tuple[int, ...] = ()  # powers of ten
    digit_pair_count: int = 0
    knots: tuple[int, ...] = ()  # the codes between which normal scores are interpolated linearly
    knot_scores: tuple[float, ...] = ()
    # If several fields encode one number or date, this field's index among them.
    component_index: int | None = None
    has_uniform_digits: bool = False  # False if the digits within a bin have a pattern, such as round prices
    # If the values are concentrated in narrow clusters, each bin's cluster index or NO_CLUSTER.
    bin_clusters: tuple[int, ...] = ()

    @property
    def size(self) -> int:
        return len(self.token_counts)

    @property
    def is_ordered(self) -> bool:
        return len(self.knots) > 1

    @property
    def cluster_count(self) -> int:
        return max(self.bin_clusters, default=NO_CLUSTER) + 1

    @cached_property
    def token_starts(self) -> np.ndarray:
        return np.array(self.exact_values + self.bin_starts, dtype=np.int64)

    @cached_property
    def token_widths(self) -> np.ndarray:
        return np.array((1,) * len(self.exact_values) + self.bin_widths, dtype=np.int64)

    @cached_property
    def probe_codes(self) -> np.ndarray:
        """The exact values, followed by PROBES_PER_BIN evenly spaced codes of each bin."""
        exact_count = len(self.exact_values)
        offsets = self.token_widths[exact_count:, None] * (np.arange(PROBES_PER_BIN) / PROBES_PER_BIN)
        probes = self.token_starts[exact_count:, None] + offsets.astype(np.int64)
        return np.append(self.token_starts[:exact_count], probes)

    @cached_property
    def token_edge_scores(self) -> np.ndarray:
        """The (tokens, 2) normal scores of each token's first and last code."""
        first_scores = self.to_normal_scores(self.token_starts)
        last_scores = self.to_normal_scores(self.token_starts + self.token_widths - 1)
        return np.stack([first_scores, last_scores], axis=1).astype(np.float32)

    @cached_property
    def _interpolation_table(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        knots = np.array(self.knots, dtype=np.int64)
        scores = np.array(self.knot_scores, dtype=np.float32)
        slopes = (np.diff(scores) / np.diff(knots)).astype(np.float32)
        return knots, scores, slopes

    def to_tokens(self, codes: Array) -> Array:
        """Return each code's first token, or `size` for a sentinel or an out-of-vocabulary category."""
        exact_count = len(self.exact_values)
        xp = get_namespace(codes)
        token_starts = get_table_like(self.token_starts, codes)
        tokens: Array = self.size
        if self.bin_starts:
            bin_indices = search_sorted(token_starts[exact_count + 1 :], codes, "right")
            tokens = xp.where(is_finite(codes), exact_count + bin_indices, tokens)
        if exact_count:
            exact_tokens = search_sorted(token_starts[1:exact_count], codes, "right")
            # An ordered vocabulary without bins rounds every other code down to an exact value.
            rounds_down = self.is_ordered and not self.bin_starts
            is_match = is_finite(codes) if rounds_down else token_starts[exact_tokens] == codes
            tokens = xp.where(is_match, exact_tokens, tokens)
        return tokens

    def to_normal_scores(self, codes: Array) -> Array:
        """Return each code's rank as a standard normal quantile, or 0 for a sentinel or without an order."""
        xp = get_namespace(codes)
        if not self.is_ordered:
            return xp.zeros_like(codes, dtype=xp.float32)
        knots, scores, slopes = (get_table_like(table, codes) for table in self._interpolation_table)
        indices = search_sorted(knots[1:-1], codes, "right")
        offsets = xp.minimum(xp.maximum(codes, knots[0]), knots[-1]) - knots[indices]
        return (scores[indices] + offsets * slopes[indices]) * is_finite(codes)
