"""Convert a denoiser's training tables to a schema and standardized arrays."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from pandas.api import types

from tabdit._data.inputs import parse_key_labels, to_dataframe
from tabdit._data.sampling_grid import SamplingGrid, estimate_sampling_interval
from tabdit._data.scalars import pack_scalar
from tabdit._data.signal_rows import SignalRows, get_column, has_numbers
from tabdit._data.signals import TrainingSignals
from tabdit._data.table_arguments import read_table_arguments
from tabdit._data.table_names import DEFAULT_PARENT_NAME
from tabdit._encoding.signals.additivity import is_noise_additive
from tabdit._encoding.signals.channels import Channel, Scaling
from tabdit._encoding.signals.noise import encode_noise, read_noise_rows
from tabdit._encoding.signals.parents import encode_parents, fit_parent_columns
from tabdit._encoding.signals.schema import NOISY_NAME, SignalSchema
from tabdit._messages import format_column_location, format_count, format_value
from tabdit._privacy.policy import PrivacyPolicy

CLEAN_NAME = "clean"
MAX_CHANNELS = 128
_MIN_SAMPLES = 16


def prepare_signals(
    clean: Any,
    parent: Any,
    *,
    key: Any,
    time: Any,
    noisy: Any,
    noise: Any,
    columns: Sequence[Hashable] | None,
    snr_range: tuple[float, float],
    policy: PrivacyPolicy,
) -> tuple[SignalSchema, TrainingSignals]:
    """Validate the arguments of `Denoiser.fit`, of which `noisy` or `noise` is None."""
    if not isinstance(time, Hashable):
        raise TypeError(f"time must be 'auto', None or one column's name, not {format_value(time)}.")
    arguments = read_table_arguments(
        {CLEAN_NAME: clean, NOISY_NAME: noisy}, {DEFAULT_PARENT_NAME: parent}, key
    )
    clean, noisy, parent = arguments.tables.values()
    clean = to_dataframe(clean, CLEAN_NAME)
    key_labels = parse_key_labels(arguments.key, clean)
    rows = SignalRows.from_table(clean, CLEAN_NAME, parent, key_labels, [])
    time_labels = [] if time is None else rows.find_time_labels() if time == "auto" else [time]
    if time_labels:
        rows = rows.sort_by_time(time_labels[0])
    sampling_interval = estimate_sampling_interval(rows)
    if sampling_interval is None:
        raise ValueError(
            f"Table {CLEAN_NAME!r} has no series with more than one row. Pass one row per sample, and as "
            "key= the column that identifies a series."
        )
    grid = SamplingGrid.from_rows(rows, sampling_interval)
    labels = _find_numeric_labels(rows, list(clean), time_labels, columns)

    noisy_values = None
    noise_signals = None
    if noise is None:
        noisy_rows = SignalRows.from_table(noisy, NOISY_NAME, None, key_labels, time_labels)
        channels, clean_values, noisy_values, is_additive = _encode_pairs(
            rows, noisy_rows, labels, columns is not None
        )
    else:
        noise_rows = read_noise_rows(noise, key_labels, time_labels)
        if columns is None:
            labels = _select_recorded_labels(rows, labels, list(noise_rows.frame))
        channels, clean_values = _encode_clean(rows, labels)
        noise_signals = encode_noise(noise_rows, labels, time_labels, sampling_interval)
    clean_signals = grid.build_signals(clean_values)
    if noisy_values is not None:
        noisy_values = grid.build_signals(noisy_values).values
        if is_additive:
            noise_signals = replace(clean_signals, values=noisy_values - clean_signals.values)

    parent_columns = fit_parent_columns(rows.parent.iloc[np.unique(grid.entity_indices)], policy)
    parent_labels = {child: parent for parent, child in arguments.key_mapping.items()}
    schema = SignalSchema(
        key_labels=[pack_scalar(label) for label in key_labels],
        parent_key_labels=[pack_scalar(parent_labels.get(label, label)) for label in key_labels],
        time_labels=[pack_scalar(label) for label in time_labels],
        sampling_interval=sampling_interval,
        channels=channels,
        parent_columns=parent_columns,
        has_parent=parent is not None,
    )
    parent_features = encode_parents(parent_columns, rows.parent, is_known=True)
    return schema, TrainingSignals(clean_signals, noisy_values, noise_signals, snr_range, *parent_features)


def _find_numeric_labels(
    rows: SignalRows,
    column_labels: list[Hashable],
    time_labels: list[Hashable],
    requested_labels: Sequence[Hashable] | None,
) -> list[Hashable]:
    """Return the columns that may be channels. `column_labels` excludes the levels of the table's index."""
    role_labels = [*rows.keys.columns, *time_labels]
    labels = [label for label in column_labels if label not in role_labels]
    if requested_labels is not None:
        for label in requested_labels:
            if label not in labels:
                get_column(rows.frame, label, CLEAN_NAME)
                raise ValueError(
                    f"columns includes {format_value(label)}, which is the key, the time or a level of the "
                    "index. List only columns to denoise."
                )
        return list(dict.fromkeys(requested_labels))
    columns = (get_column(rows.frame, label, CLEAN_NAME) for label in labels)
    numeric_labels = [values.name for values in columns if has_numbers(values) and values.notna().any()]
    if not numeric_labels:
        raise ValueError(
            f"Table {CLEAN_NAME!r} has no numeric column apart from its key and time. Convert the signal "
            "with pandas.to_numeric."
        )
    return numeric_labels


def _select_recorded_labels(
    rows: SignalRows, labels: list[Hashable], noise_labels: list[Hashable]
) -> list[Hashable]:
    """Return the `labels` that the noise has too, or else those of floats that vary within a series."""
    if shared_labels := [label for label in labels if label in noise_labels]:
        return shared_labels
    varying_labels = []
    float_labels = []
    for label in labels:
        if (np.abs(np.diff(rows.read_column(label)))[rows.is_continuation] > 0).any():
            varying_labels.append(label)
            if not types.is_integer_dtype(get_column(rows.frame, label, CLEAN_NAME)):
                float_labels.append(label)
    return float_labels or varying_labels or labels


def _check_channel_count(channel_count: int) -> None:
    if channel_count > MAX_CHANNELS:
        raise ValueError(
            f"Table {CLEAN_NAME!r} has more than {MAX_CHANNELS} columns to denoise. Select fewer with "
            "columns=, or if they are the samples of a series, turn them into rows with DataFrame.melt."
        )


def _fit_scaling(values: np.ndarray, rows: SignalRows, label: Hashable, table_name: str) -> Scaling:
    sample_count = int(np.count_nonzero(~np.isnan(values)))
    if sample_count < _MIN_SAMPLES:
        raise ValueError(
            f"{format_column_location(label, table_name)} has {format_count(sample_count, 'value')} to train "
            f"on, and needs at least {_MIN_SAMPLES}. Pass more rows, or select other columns with columns=."
        )
    return Scaling.from_values(values, rows.entity_indices)


def _encode_clean(rows: SignalRows, labels: list[Hashable]) -> tuple[list[Channel], np.ndarray]:
    """Return the channels and their standardized (rows, channels) values."""
    _check_channel_count(len(labels))
    channels = []
    columns = []
    for label in labels:
        values = rows.read_column(label)
        scaling = _fit_scaling(values, rows, label, CLEAN_NAME)
        scaling = Scaling(scaling.center, scaling.scale or float(np.nanstd(values)) or 1.0)
        channels.append(Channel(pack_scalar(label), scaling, scaling))
        columns.append(scaling.standardize_values(values))
    return channels, np.stack(columns, 1)


def _encode_pairs(
    rows: SignalRows, noisy_rows: SignalRows, labels: list[Hashable], is_requested: bool
) -> tuple[list[Channel], np.ndarray, np.ndarray, bool]:
    """Return the channels, their clean and noisy (rows, channels) values, and whether all noise is additive.

    Unless `is_requested`, the channels are those of `labels` in which the tables differ. A channel whose
    noise is additive has the same scale in both tables.
    """
    matches = rows.match_rows(noisy_rows)
    channels: list[Channel] = []
    clean_columns = []
    noisy_columns = []
    is_additive = True
    for label in labels:
        if not is_requested and label not in list(noisy_rows.frame):
            continue
        clean = rows.read_column(label)
        noisy = np.append(noisy_rows.read_column(label), np.nan)[matches]
        residuals = noisy - clean
        if not (is_requested or (np.abs(residuals) > 0).any()):
            continue
        _check_channel_count(len(channels) + 1)
        clean_scaling = _fit_scaling(clean, rows, label, CLEAN_NAME)
        noisy_scaling = _fit_scaling(noisy, rows, label, NOISY_NAME)
        bias = _fit_scaling(residuals, rows, label, NOISY_NAME).center
        clean_scaling = Scaling(clean_scaling.center, clean_scaling.scale or noisy_scaling.scale or 1.0)
        if is_noise_additive(clean, noisy) or not noisy_scaling.scale:
            noisy_scaling = Scaling(clean_scaling.center + bias, clean_scaling.scale)
        else:
            is_additive = False
        channels.append(Channel(pack_scalar(label), clean_scaling, noisy_scaling))
        clean_columns.append(clean_scaling.standardize_values(clean))
        noisy_columns.append(noisy_scaling.standardize_values(noisy))
    if not channels:
        raise ValueError(
            f"Table {NOISY_NAME!r} has no numeric column that differs from the same column of table "
            f"{CLEAN_NAME!r}, which has {format_value(labels)}. Give the noisy signals those column names."
        )
    return channels, np.stack(clean_columns, 1), np.stack(noisy_columns, 1), is_additive
