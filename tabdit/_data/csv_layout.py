"""Find the header and the data among a CSV file's rows, which may include titles, units and totals.

In this module `rows` holds stripped text, and its index is the row's position in the file.
"""

import re
import warnings

import numpy as np
import pandas as pd
from msgspec.structs import replace

from tabdit._data.csv_format import CsvFormat, mask_null_markers
from tabdit._messages import format_count, format_value

_SUBSAMPLE_ROWS = 1000
_MAX_TITLE_ROWS = 30
_MAX_FOOTER_ROWS = 10
_MAX_UNITS_ROWS = 2
_MAX_HEADER_COPY_FRACTION = 0.2
_MIN_NUMERIC_VALUES = 5
_MIN_NUMERIC_FRACTION = 0.95
# The start of a number, an amount, a time or a numeric date.
_NUMERIC_PATTERN = "[-+\u2212(<>~. $€£¥₹]{0,3}[0-9]"
_TOTAL_PATTERN = (
    r"(?i)((grand|sub)[ -]?)?(totals?|totale|totaal|totalt|sum|summe|summa|suma|somme|gesamt|gesamtsumme"
    r"|insgesamt|zwischensumme|razem|celkem|toplam|итого|всего|合计|合計|总计|합계)( general| général)?:?"
)


def _format_row(row: pd.Series, separator: str) -> str:
    return format_value(separator.join(row.dropna()).rstrip(separator))


def _has_value(texts: pd.Series) -> pd.Series:
    """Return the mask of cells that are neither empty nor null markers."""
    return mask_null_markers(texts).notna()


def _is_numeric(texts: pd.Series) -> pd.Series:
    return texts.str.match(_NUMERIC_PATTERN, na=False)


def _find_numeric_columns(rows: pd.DataFrame) -> list[str]:
    """Return the columns of numbers and dates, judged without the rows that may be units or a footer."""
    margin = min(_MAX_FOOTER_ROWS, len(rows) // 5)
    inner_rows = rows.iloc[margin : len(rows) - margin].head(_SUBSAMPLE_ROWS)
    labels = []
    for label, texts in inner_rows.items():
        is_numeric = _is_numeric(texts)
        numeric_count = is_numeric.sum()
        if numeric_count < _MIN_NUMERIC_VALUES:
            continue
        others = texts[~is_numeric]
        other_count = (
            len(others) and (_has_value(others) & ~others.str.fullmatch(_TOTAL_PATTERN, na=False)).sum()
        )
        if numeric_count >= _MIN_NUMERIC_FRACTION * (numeric_count + other_count):
            labels.append(label)
    return labels


def _count_title_rows(is_filled: np.ndarray) -> int:
    """Return the number of rows above the header, given the (rows, columns) mask of non-empty cells."""
    is_filled = is_filled[:_SUBSAMPLE_ROWS]
    filled_counts = is_filled.sum(axis=1)
    typical_count = np.quantile(filled_counts, 0.75, method="higher")
    last_column = np.flatnonzero(is_filled.any(axis=0))[-1]
    is_title = (2 * filled_counts <= typical_count) & ~is_filled[:, last_column]
    title_count = int(is_title.argmin())
    return title_count if title_count <= _MAX_TITLE_ROWS else 0


def _is_data_row(header: pd.Series, rows: pd.DataFrame, numeric_labels: list[str]) -> bool:
    """Return whether `header` has values like those of the numeric columns.

    Years, indices and wavelengths are column names if they increase.
    """
    cells = header[numeric_labels].fillna("")
    numbers = pd.to_numeric(cells, errors="coerce")
    is_increasing = numbers.is_monotonic_increasing and numbers.is_unique
    if cells.empty or (is_increasing and (len(cells) > 2 or cells.str.fullmatch(r"(19|20)\d\d|[012]").all())):
        return False
    for label, cell in cells.items():
        shapes = rows[label].head(_SUBSAMPLE_ROWS).str.replace(r"\d+", "0", regex=True)
        if not (shapes == re.sub(r"\d+", "0", cell)).any():
            return False
    return True


def _find_header_copies(rows: pd.DataFrame, header: pd.Series) -> pd.Index:
    """Return the rows that equal the header, as in concatenated files. A single name can be a value too."""
    names = header[header.fillna("") != ""]
    index = rows.index[: len(rows) if len(names) > 1 else 0]
    for label, name in names.items():
        if len(index):
            index = index[rows.loc[index, label] == name]
    return index


def _find_units_rows(rows: pd.DataFrame, numeric_labels: list[str]) -> pd.Index:
    """Return the first rows, if they have text and no number in the numeric columns."""
    for position in range(_MAX_UNITS_ROWS):
        row = rows.iloc[position]
        cells = row[numeric_labels]
        units = cells[_has_value(cells)]
        if units.empty or _is_numeric(units).any():
            return rows.index[:position]
        # A word such as "pending" can be a value, if the row is complete otherwise or other rows have it too.
        is_complete = len(units) == 1 and _has_value(row.dropna()).all()
        if is_complete or any((rows[label] == unit).sum() > 1 for label, unit in units.items()):
            return rows.index[:position]
    return rows.index[:_MAX_UNITS_ROWS]


def _holds_column_sums(cells: pd.Series, rows: pd.DataFrame) -> bool:
    """Return whether each of `cells`, from one of `rows`, is the sum of several others in its column."""
    for label in cells.index:
        # Removing decimal and thousands separators scales all values alike, if their decimals are fixed.
        digits = rows[label].str.replace(r"[^\d-]", "", regex=True)
        readings = [pd.to_numeric(texts, errors="coerce") for texts in (rows[label], digits)]
        if not any(
            (numbers.abs() > 0).sum() > _MIN_NUMERIC_VALUES
            and numbers[cells.name] != 0
            and np.isclose(numbers.sum(), 2 * numbers[cells.name], rtol=1e-9)
            for numbers in readings
        ):
            return False
    return True


def _is_footer_row(row: pd.Series, rows: pd.DataFrame, numeric_labels: list[str]) -> bool:
    """Return whether `row`, one of the last `rows`, is a total or a note."""
    cells = row[row.fillna("") != ""]
    if cells.empty:
        return False
    label = cells.index[0]
    texts = rows[label]
    if (texts == cells.iloc[0]).sum() > 1 or len(row) == 1:
        return False
    if cells.head(1).str.fullmatch(_TOTAL_PATTERN).all():
        return True
    # A total whose label is absent or in another language is recognized by its values.
    numbers = cells[cells.index.isin(numeric_labels) & _is_numeric(cells)]
    if len(cells) < len(row) and len(cells) - 1 <= len(numbers) > 0 and _holds_column_sums(numbers, rows):
        return True
    # A note is a phrase, in a column whose other values are not.
    is_phrase = bool(re.search(r"[^\W\d_]{3}.* | .*[^\W\d_]{3}", cells.iloc[0]))
    other_texts = texts.iloc[:-_MAX_FOOTER_ROWS].head(_SUBSAMPLE_ROWS)
    has_no_phrases = len(other_texts) > _MAX_FOOTER_ROWS and not other_texts.str.contains(" ").any()
    if row.count() == 1 and not _is_numeric(cells).any():
        return True
    return is_phrase and (label in numeric_labels or has_no_phrases) and 2 * len(cells) <= len(row)


def _find_total_rows(rows: pd.DataFrame, numeric_labels: list[str]) -> pd.Index:
    """Return totals and notes at the end, and labeled subtotals anywhere."""
    is_total = np.zeros(len(rows), bool)
    is_labeled = np.zeros(len(rows), bool)
    for label, texts in rows.items():
        mask = is_total if label in numeric_labels else is_labeled
        mask |= texts.str.fullmatch(_TOTAL_PATTERN + "(?:[ :].*)?", na=False).to_numpy(bool)
    # In a column of text the label may be a value, unless its row lacks a value that all other rows have.
    if 0 < is_labeled.sum() < len(rows) / 2:
        is_empty = (rows.fillna("") == "").to_numpy(bool)
        is_required = ~is_empty[~is_labeled & ~is_total].any(axis=0)
        is_total |= is_labeled & is_empty[:, is_required].any(axis=1)
    for position in range(len(rows) - 1, max(len(rows) - 1 - _MAX_FOOTER_ROWS, 0), -1):
        if not (is_total[position] or _is_footer_row(rows.iloc[position], rows, numeric_labels)):
            break
        is_total[position] = True
    return rows.index[is_total]


def _check_field_counts(rows: pd.DataFrame, header: pd.Series, separator: str, location: str) -> None:
    """Raise if a row has a value beyond the header's last name, or lacks fields."""
    width = np.flatnonzero(header.fillna("") != "")[-1] + 1
    is_long = (rows.iloc[:, width:].fillna("") != "").any(axis=1)
    if is_long.any():
        raise ValueError(
            f"{location} has {format_count(is_long.sum(), 'row')} with more values than the header "
            f"{_format_row(header, separator)} has names, such as "
            f"{_format_row(rows[is_long].iloc[0], separator)}. Remove any rows above the header, name every "
            f"column, and enclose values that contain {separator!r} in double quotes."
        )
    last_cells = rows.iloc[:, width - 1]
    is_short = last_cells.isna()
    # Some programs omit the empty fields at the end of a row, but then they do so in every row.
    omits_empty_fields = is_short.sum() > 1 and not (last_cells == "").any()
    if is_short.any() and not omits_empty_fields:
        raise ValueError(
            f"{location} has {format_count(is_short.sum(), 'row')} with fewer than the header's {width} "
            f"fields, such as {_format_row(rows[is_short].iloc[0], separator)}. Complete or remove them."
        )


def extract_table(
    rows: pd.DataFrame, file_format: CsvFormat, location: str
) -> tuple[pd.DataFrame, CsvFormat]:
    """Return the data rows under their header. It warns of each kind of row that it skips, unless blank."""
    separator = file_format.separator
    is_filled = (rows.fillna("") != "").to_numpy(bool)
    is_blank = ~is_filled.any(axis=1)
    if is_blank.all():
        raise ValueError(f"{location} is empty. Pass a file with a header and rows.")
    all_rows = rows[~is_blank]
    title_count = _count_title_rows(is_filled[~is_blank])
    header = all_rows.iloc[title_count]
    rows = all_rows.iloc[title_count + 1 :]
    skipped_rows = {"above the header": all_rows.index[:title_count]}

    numeric_labels = _find_numeric_columns(rows)
    header_copies = _find_header_copies(rows, header)
    is_common_row = len(header_copies) > max(1, _MAX_HEADER_COPY_FRACTION * len(rows))
    if is_common_row or _is_data_row(header, rows, numeric_labels):
        raise ValueError(
            f"{location} has no header: its first row {_format_row(header, separator)} holds values. Add a "
            "row of column names above it."
        )
    skipped_rows["with a copy of the header"] = header_copies
    rows = rows.drop(header_copies)
    if numeric_labels:
        skipped_rows["of units below the header"] = _find_units_rows(rows, numeric_labels)
        rows = rows.drop(skipped_rows["of units below the header"])
    named_labels = header.index[header.fillna("") != ""]
    used_rows = rows.loc[:, : named_labels[-1]]
    skipped_rows["of totals or notes"] = _find_total_rows(
        used_rows, [label for label in numeric_labels if label in used_rows]
    )
    rows = rows.drop(skipped_rows["of totals or notes"])
    _check_field_counts(rows, header, separator, location)
    for description, index in skipped_rows.items():
        if len(index):
            warnings.warn(
                f"{location}: skipped {format_count(len(index), 'row')} {description}, such as "
                f"{_format_row(all_rows.loc[index[0]], separator)}.",
                stacklevel=2,
            )

    table = rows.where(rows != "").reset_index(drop=True)
    table = table.loc[:, table.columns.isin(named_labels) | table.notna().any()]
    unnamed_labels = {label: f"Unnamed: {label}" for label in table if label not in named_labels}
    table.columns = pd.Index([unnamed_labels.get(label, header[label]) for label in table])
    return table, replace(file_format, unnamed_labels=tuple(unnamed_labels.values()))
