"""Regularly sampled signals as arrays."""

from dataclasses import dataclass, replace

import numpy as np


@dataclass(frozen=True)
class Signals:
    """Segments of consecutive samples. A series is one segment, unless long gaps in time divide it."""

    values: np.ndarray  # (samples, channels) float32, NaN where missing
    starts: np.ndarray  # (segments,) the first row of each segment in `values`
    lengths: np.ndarray  # (segments,)
    entity_indices: np.ndarray  # (segments,)

    def select_segments(self, segments: np.ndarray) -> "Signals":
        return Signals(
            self.values, self.starts[segments], self.lengths[segments], self.entity_indices[segments]
        )

    def split_tails(self, tail_lengths: np.ndarray) -> tuple["Signals", "Signals"]:
        """Return the segments without their last (segments,) `tail_lengths` samples, and those samples."""
        head_lengths = self.lengths - tail_lengths
        tails = replace(self, starts=self.starts + head_lengths, lengths=tail_lengths)
        return replace(self, lengths=head_lengths), tails

    def read_windows(self, segments: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """Return the (windows, channels, samples) values at (windows, samples) `positions` in `segments`.

        Positions beyond a segment's end give NaN.
        """
        lengths = self.lengths[segments, None]
        windows = self.values.take(self.starts[segments, None] + np.minimum(positions, lengths - 1), axis=0)
        windows[positions >= lengths] = np.nan
        return np.ascontiguousarray(windows.transpose(0, 2, 1))


@dataclass(frozen=True)
class TrainingSignals:
    """Standardized signals. With `noisy` and `noise`, the latter is their difference, and can be remixed."""

    clean: Signals
    noisy: np.ndarray | None  # like `clean.values`
    noise: Signals | None  # with one channel, or those of `clean`
    snr_range: tuple[float, float]  # in decibels, at which `noise` is added without `noisy`
    parent_tokens: np.ndarray  # (entities, parent columns); 0 is an unknown value
    parent_scores: np.ndarray  # (entities, parent columns)
