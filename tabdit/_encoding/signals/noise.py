"""Read a recording of noise."""

import math
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from tabdit._data.inputs import to_dataframe
from tabdit._data.sampling_grid import SamplingGrid, estimate_sampling_interval
from tabdit._data.signal_rows import SignalRows, has_numbers
from tabdit._data.signals import Signals
from tabdit._data.table_arguments import read_table_arguments
from tabdit._encoding.signals.channels import Scaling
from tabdit._messages import format_column_location, format_value

NOISE_NAME = "noise"
_MIN_NOISE_SAMPLES = 16
_INTERVAL_TOLERANCE = 0.1


def read_noise_rows(noise: Any, key_labels: list[Hashable], time_labels: list[Hashable]) -> SignalRows:
    """Read a table, a Series or an array. The key and the time of the signals apply if it has them."""
    if isinstance(noise, pd.Series):
        noise = noise.to_frame()
    elif isinstance(noise, np.ndarray | list):
        if np.ndim(noise) not in (1, 2):
            raise ValueError(f"noise must be (samples,) or (samples, channels), not {np.shape(noise)}.")
        noise = pd.DataFrame(noise)
    frame = to_dataframe(read_table_arguments({NOISE_NAME: noise}, {}, None).tables[NOISE_NAME], NOISE_NAME)
    labels = {*frame.columns, *frame.index.names} - {None}
    key_labels = key_labels if labels >= set(key_labels) else []
    time_labels = time_labels if labels >= set(time_labels) else []
    return SignalRows.from_table(frame, NOISE_NAME, None, key_labels, time_labels)


def _select_noise_labels(
    rows: SignalRows, channel_labels: Sequence[Hashable], time_labels: Sequence[Hashable]
) -> list[Hashable]:
    """Return the noise's column for each channel, or one column for all of them."""
    if set(channel_labels) <= set(rows.frame):
        return list(channel_labels)
    excluded_labels = [*rows.keys.columns, *time_labels, *rows.find_time_labels()]
    labels = [label for label, values in rows.frame.items() if has_numbers(values)]
    labels = [label for label in labels if label not in excluded_labels]
    if len(labels) == 1 or labels == list(range(len(channel_labels))):
        return labels
    raise ValueError(
        f"Table {NOISE_NAME!r} must have one numeric column, or the columns to denoise, "
        f"{format_value(list(channel_labels))}, but it has {format_value(labels)}. Select or rename columns."
    )


def encode_noise(
    rows: SignalRows,
    channel_labels: Sequence[Hashable],
    time_labels: Sequence[Hashable],
    sampling_interval: float,
) -> Signals:
    """Return the noise with each channel scaled, but not centered: its mean is noise too."""
    columns = []
    for label in _select_noise_labels(rows, channel_labels, time_labels):
        values = rows.read_column(label)
        has_min_samples = np.count_nonzero(~np.isnan(values)) >= _MIN_NOISE_SAMPLES
        scale = Scaling.from_values(values, rows.entity_indices).scale if has_min_samples else 0
        if not scale:
            raise ValueError(
                f"{format_column_location(label, NOISE_NAME)} is constant, or has fewer than "
                f"{_MIN_NOISE_SAMPLES} values. Pass a longer recording of the noise."
            )
        columns.append(Scaling(0, scale).standardize_values(values))
    interval = estimate_sampling_interval(rows) or 1
    if rows.times is not None and not math.isclose(interval, sampling_interval, rel_tol=_INTERVAL_TOLERANCE):
        raise ValueError(
            f"Table {NOISE_NAME!r} has a sampling interval of {interval:g}, but the signals have "
            f"{sampling_interval:g} (in seconds, for dates). Resample the noise, or drop its time column."
        )
    grid = SamplingGrid.from_rows(rows, interval)
    return grid.build_signals(np.stack(columns, 1))
