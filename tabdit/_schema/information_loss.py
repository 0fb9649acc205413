"""Warn about columns whose values cannot appear in a sample."""

import warnings
from collections.abc import Hashable, Iterable

import numpy as np

from tabdit._codecs.recognition import is_quantity_text
from tabdit._messages import format_count, format_value
from tabdit._privacy.policy import PrivacyPolicy
from tabdit._privacy.support import count_support
from tabdit._program.cells import MISSING, is_finite
from tabdit._schema.codec_fitter import ORDERED_KINDS, CodecFitter

_MIN_REPORTED_LOSS_FRACTION = 0.1  # of a column's values
_MAX_PLACEHOLDER_FRACTION = 0.5
_MIN_ENTITIES_HINT = (
    "If all of the data is public, pass min_entities=1, which releases the rare values of every column."
)


def warn_on_information_loss(fitters: Iterable[CodecFitter]) -> None:
    """Warn about the columns of one table, which may be spread over several `fitters`."""
    low_support_labels = []
    entity_specific_labels = []
    for fitter in fitters:
        _warn_on_unparsed_text(fitter)
        low_support_labels += _find_low_support_columns(fitter)
        entity_specific_labels += _find_entity_specific_columns(fitter)
    if entity_specific_labels:
        warnings.warn(
            f"Table {fitter.table_name!r} has few series, and {_format_columns(entity_specific_labels)}, "
            "with values that are constant within a series or that only a minority of series have. To hide "
            f"them, samples have placeholders, missing or coarse values there. {_MIN_ENTITIES_HINT}",
            stacklevel=2,
        )
    # The privacy bounds leave little or nothing of such columns.
    if low_support_labels:
        warnings.warn(
            f"Table {fitter.table_name!r} has {_format_columns(low_support_labels)}, whose numbers or times "
            f"come from fewer than {fitter.policy.min_support} entities. To hide them, samples have missing "
            f"or coarse values there. {_MIN_ENTITIES_HINT}",
            stacklevel=2,
        )


def _format_columns(labels: list[Hashable]) -> str:
    return f"{format_count(len(labels), 'column')}, such as {format_value(labels[0])}"


def _warn_on_unparsed_text(fitter: CodecFitter) -> None:
    """Warn about numbers or times in an unsupported text format, which become surrogates or placeholders."""
    for index, codec in enumerate(fitter.codecs):
        metadata = codec.metadata
        is_lost = metadata.kind == "identifier" or (
            metadata.placeholder_code is not None
            and (fitter.cells[:, index] == metadata.placeholder_code).mean() > _MAX_PLACEHOLDER_FRACTION
        )
        if not is_lost or fitter.declared_types[index]:
            continue
        profile = fitter.make_profile(index)
        if is_quantity_text(profile):
            # The values may be identifiers, so the message quotes none.
            warnings.warn(
                f"{profile.location} seems to hold numbers or times in a format that cannot be parsed, so "
                "they are not learned. Convert it, or split it into a column for each number and unit, or "
                f"pass column_types={{{profile.values.name!r}: 'identifier'}}.",
                stacklevel=2,
            )


def _find_entity_specific_columns(fitter: CodecFitter) -> list[Hashable]:
    """Return the labels of the columns that lose values because their row blocks do not count."""
    if fitter.row_blocks is None:
        return []
    labels = []
    for index, (label, codec) in enumerate(zip(fitter.frame, fitter.codecs, strict=True)):
        metadata = codec.metadata
        cells = fitter.cells[:, index]
        is_value = is_finite(cells)
        if metadata.kind == "category" and metadata.placeholder_code is not None:
            lost_count = _count_lost_category_cells(fitter, index)
        elif metadata.kind in ORDERED_KINDS and is_value.any():
            is_time = index == fitter.time_index
            column_units = fitter.row_blocks.assign_column_units(cells, metadata, is_time=is_time)
            values = cells[is_value]
            max_count = _count_cells_in_bounds(values, fitter.privacy_units[is_value], fitter.policy)
            lost_count = max_count - _count_cells_in_bounds(values, column_units[is_value], fitter.policy)
        else:
            continue
        if lost_count > _MIN_REPORTED_LOSS_FRACTION * is_value.sum():
            labels.append(label)
    return labels


def _count_lost_category_cells(fitter: CodecFitter, index: int) -> int:
    """Return the number of rows whose value is rare, but would be common if all row blocks counted."""
    profile = fitter.make_profile(index)
    is_present = profile.is_present
    _, block_support = count_support(profile.codes[is_present], fitter.privacy_units[is_present])
    is_lost = fitter.policy.select_categories(block_support) & ~profile.is_common
    return int(profile.row_counts[is_lost].sum())


def _count_cells_in_bounds(cells: np.ndarray, privacy_units: np.ndarray, policy: PrivacyPolicy) -> int:
    low, high = policy.estimate_bounds(cells, privacy_units)
    return int(np.count_nonzero((cells >= low) & (cells <= high)))


def _find_low_support_columns(fitter: CodecFitter) -> list[Hashable]:
    labels = []
    for label, codec, cells in zip(fitter.frame, fitter.codecs, fitter.cells.T, strict=True):
        if codec.metadata.kind in ORDERED_KINDS:
            privacy_units = fitter.privacy_units[cells != MISSING]
            if len(privacy_units) and not fitter.policy.has_support(privacy_units):
                labels.append(label)
    return labels
