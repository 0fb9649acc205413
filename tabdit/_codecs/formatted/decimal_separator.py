"""Decide from the rest of a table whether its numbers such as 1.234 and 1,234 have a decimal comma."""

import re
from collections.abc import Sequence
from itertools import combinations

import numpy as np
import pandas as pd

from tabdit._codecs.base import Codec
from tabdit._codecs.formatted.codec import FormattedCodec
from tabdit._codecs.formatted.number_format import (
    DECIMAL_SEPARATORS_BY_TYPE,
    NumberFormat,
    infer_number_format,
    score_number_format,
)
from tabdit._codecs.value_patterns import subsample_texts
from tabdit._data.column_profile import factorize_column, to_texts
from tabdit._program.cells import is_finite

_SEPARATOR_PATTERN = re.compile(r"[.,][0-9]")
_AMBIGUOUS_DIGITS_PATTERN = re.compile(r"[^0-9]*[1-9][0-9]{0,2}[.,][0-9]{3}[^0-9]*")
_SUBSAMPLE_SIZE = 2000
# The search for sums reads this many columns, and runs of consecutive rows spread over the table.
_MAX_SUM_COLUMNS = 24
_RUN_COUNT = 20
_RUN_LENGTH = 6
_MAX_SCATTERED_TERMS = 3
_MIN_SUM_FRACTION = 0.8
_MIN_RUNNING_TOTAL_FRACTION = 0.5
_MIN_DECISIVE_ROWS = 3


def _get_number_format(codec: Codec) -> NumberFormat | None:
    text_formats = codec.text_formats if isinstance(codec, FormattedCodec) else ()
    return next((text_format for text_format in text_formats if isinstance(text_format, NumberFormat)), None)


def _subsample_distinct_texts(values: pd.Series, codec: Codec) -> list[str]:
    texts = to_texts(factorize_column(values, codec.table_name)[1])
    return [text.strip() for text in subsample_texts(texts, _SUBSAMPLE_SIZE)]


def _find_equivalent_comma_format(number_format: NumberFormat, texts: list[str]) -> NumberFormat | None:
    """Return a format with a decimal comma that fits `texts` as well as `number_format` does, if any."""
    if number_format.decimal_separator != "." or not any(map(_AMBIGUOUS_DIGITS_PATTERN.fullmatch, texts)):
        return None
    comma_format = infer_number_format(texts, "decimal_comma")
    if comma_format and score_number_format(comma_format, texts) >= score_number_format(number_format, texts):
        return comma_format
    return None


def _read_numbers(values: pd.Series, codec: Codec, number_format: NumberFormat | None) -> np.ndarray:
    """Return the (rows,) `values` as floats, with NaN for a missing one. Texts have `number_format`."""
    codes, distinct_values = factorize_column(values, codec.table_name)
    if number_format is None:
        metadata = codec.metadata
        cells = codec.encode_factorized(codes, distinct_values)
        return np.where(
            is_finite(cells), float(metadata.origin) + cells * float(metadata.step or np.nan), np.nan
        )
    is_parsed, parsed_numbers = number_format.parse_texts(to_texts(distinct_values))
    numbers = np.full(len(distinct_values) + 1, np.nan)
    numbers[np.flatnonzero(is_parsed)] = parsed_numbers.to_numpy(float)
    return numbers[codes]


def _list_term_sets(column_count: int) -> np.ndarray:
    """Return the (sets, columns) masks of a few columns anywhere, and of any number of adjacent ones."""
    columns = range(column_count)
    term_sets = {
        terms for size in range(1, _MAX_SCATTERED_TERMS + 1) for terms in combinations(columns, size)
    }
    term_sets |= {tuple(range(start, end)) for start, end in combinations(range(column_count + 1), 2)}
    return np.array([[column in terms for column in columns] for terms in sorted(term_sets)])


def _count_decisive_equations(
    point_sides: tuple[np.ndarray, np.ndarray],
    comma_sides: tuple[np.ndarray, np.ndarray],
    min_fraction: float,
) -> np.ndarray:
    """Return the (2,) numbers of equations that only hold with a decimal point, and only with a comma.

    Each pair has the left and the right sides of the equations, which broadcast to (equations, rows).
    """
    is_equal = np.stack(
        [np.abs(left - right) <= 1e-9 * np.abs(left) for left, right in (point_sides, comma_sides)]
    )
    complete_counts = np.isfinite(point_sides[0] + point_sides[1]).sum(axis=-1)  # (equations,)
    holds_mostly = is_equal.sum(axis=-1) >= min_fraction * complete_counts  # (2, equations)
    decisive_counts = (is_equal & ~is_equal[::-1]).sum(axis=-1)  # (2, equations)
    return (holds_mostly & (decisive_counts >= _MIN_DECISIVE_ROWS)).sum(axis=1)


def _count_decisive_sums(point_numbers: np.ndarray, comma_numbers: np.ndarray) -> np.ndarray:
    """Return the (2,) numbers of sums and running totals that need a decimal point, and a decimal comma.

    The arguments are the two readings of the table, of shape (columns, runs, rows of a run).
    """
    column_count = len(point_numbers)
    term_sets = _list_term_sets(column_count)
    readings = [numbers.reshape(column_count, -1) for numbers in (point_numbers, comma_numbers)]
    # A missing term counts as 0, as it does in a spreadsheet.
    point_sums, comma_sums = (term_sets @ np.nan_to_num(numbers) for numbers in readings)
    point_changes, comma_changes = (
        np.abs(np.diff(numbers)).reshape(column_count, -1) for numbers in (point_numbers, comma_numbers)
    )
    point_amounts, comma_amounts = (
        np.abs(numbers[..., 1:]).reshape(column_count, -1) for numbers in (point_numbers, comma_numbers)
    )
    counts = np.zeros(2, np.int64)
    for total in range(column_count):
        excludes_total = ~term_sets[:, total]
        counts += _count_decisive_equations(
            (readings[0][total], point_sums[excludes_total]),
            (readings[1][total], comma_sums[excludes_total]),
            _MIN_SUM_FRACTION,
        )
        counts += _count_decisive_equations(
            (point_changes[total], point_amounts),
            (comma_changes[total], comma_amounts),
            _MIN_RUNNING_TOTAL_FRACTION,
        )
    return counts


def _select_row_runs(entity_indices: np.ndarray) -> np.ndarray:
    """Return the (runs, rows of a run) indices of consecutive rows, with the rows grouped by entity."""
    row_order = np.argsort(entity_indices, kind="stable")
    run_length = min(_RUN_LENGTH, len(row_order))
    runs = row_order[: len(row_order) // run_length * run_length].reshape(-1, run_length)
    return runs[:: len(runs) // _RUN_COUNT + 1]


def _weigh_sums(
    frame: pd.DataFrame, codecs: Sequence[Codec], comma_formats: dict[int, NumberFormat], rows: np.ndarray
) -> int:
    """Return how many more sums hold with `comma_formats` than without them, in the (runs, length) `rows`."""
    number_columns = [index for index, codec in enumerate(codecs) if codec.metadata.kind == "number"]
    first_ambiguous = min(comma_formats)
    nearest_columns = sorted(number_columns, key=lambda index: abs(index - first_ambiguous))[
        :_MAX_SUM_COLUMNS
    ]
    readings = np.empty((2, len(nearest_columns), rows.size))
    for position, index in enumerate(sorted(nearest_columns)):
        values = frame.iloc[rows.ravel(), index]
        readings[:, position] = _read_numbers(values, codecs[index], _get_number_format(codecs[index]))
        if index in comma_formats:
            readings[1, position] = _read_numbers(values, codecs[index], comma_formats[index])
    point_count, comma_count = _count_decisive_sums(*readings.reshape(2, len(nearest_columns), *rows.shape))
    return int(comma_count - point_count)


def find_decimal_comma_columns(
    frame: pd.DataFrame,
    codecs: Sequence[Codec],
    declared_types: Sequence[str | None],
    entity_indices: np.ndarray,
) -> list[int]:
    """Return the indices of the columns that fit either decimal separator, if the table suggests a comma.

    Sums between columns decide first, then the separators of the other columns, and then a semicolon in
    `frame.attrs["separator"]`, which CSV files have where the decimal separator is a comma.
    """
    number_formats = {index: _get_number_format(codec) for index, codec in enumerate(codecs)}
    comma_formats = {}
    separators = [DECIMAL_SEPARATORS_BY_TYPE.get(declared_type or "") for declared_type in declared_types]
    for index, number_format in number_formats.items():
        if number_format is None or separators[index]:
            continue
        texts = _subsample_distinct_texts(frame.iloc[:, index], codecs[index])
        if comma_format := _find_equivalent_comma_format(number_format, texts):
            comma_formats[index] = comma_format
        elif any(map(_SEPARATOR_PATTERN.search, texts)):
            separators[index] = number_format.decimal_separator
    if not comma_formats:
        return []
    if sum_weight := _weigh_sums(frame, codecs, comma_formats, _select_row_runs(entity_indices)):
        has_decimal_comma = sum_weight > 0
    elif any(separators):
        has_decimal_comma = separators.count(",") >= separators.count(".")
    else:
        has_decimal_comma = frame.attrs.get("separator") == ";"
    return list(comma_formats) if has_decimal_comma else []
