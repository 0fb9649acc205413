"""Read a CSV file as a table of text."""

import csv
import re
import shutil
import tempfile
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import pandas as pd

from tabdit._data.csv_format import BYTE_ORDER_MARK, CsvFormat, get_csv_suffix, open_text
from tabdit._data.csv_formulas import unescape_formulas
from tabdit._data.csv_layout import extract_table

_SEPARATORS = (",", ";", "\t", "|")
_HEAD_LINE_COUNT = 200
_SEPARATOR_LINE_PATTERN = re.compile(r'"?sep=(.)"?[,;\t|]*\n', re.IGNORECASE)
# The last row of DuckDB's input. DuckDB drops the rows after an unclosed quote, and then this one too.
_END_MARKER = "\x03"
_MAX_LINE_BYTES = 2**23


@dataclass(frozen=True)
class CsvTable:
    """A file's rows, with stripped cells of text. Empty cells are missing."""

    texts: pd.DataFrame
    file_format: CsvFormat


def _count_fields(lines: list[str], separator: str) -> list[int]:
    """Return the field count of each row that is not blank."""
    field_counts = []
    # The last line may end inside a quoted field, and a field may exceed the csv module's size limit.
    with suppress(csv.Error):
        for row in csv.reader(lines, delimiter=separator, skipinitialspace=separator != " "):
            if len(row) > 1 or "".join(row).strip():
                field_counts.append(len(row))
    return field_counts or [1]


def _infer_separator(lines: list[str]) -> str:
    """Return the separator that splits the most rows, into the most regular number of fields.

    DuckDB's sniffer is unsuitable: it skips the rows that contradict its guess, including the header.
    """
    scores = {}
    split_row_counts = {}
    for separator in _SEPARATORS:
        field_counts = _count_fields(lines, separator)
        split_counts = Counter(count for count in field_counts if count > 1)
        split_row_counts[separator] = split_counts.total()
        if 2 * split_counts.total() >= len(field_counts):
            ((width, regular_row_count),) = split_counts.most_common(1)
            scores[separator] = (split_counts.total() + regular_row_count, width, separator != ",")
    if scores:
        return max(scores, key=scores.__getitem__)
    has_numbers = any(re.search(r"(^| )-?[\d.]+( |$)", line) for line in lines)
    if has_numbers and len(space_counts := set(_count_fields(lines, " "))) == 1 and space_counts != {1}:
        return " "
    return min(_SEPARATORS, key=split_row_counts.__getitem__)


def _decode_file(path: Path, target: Path, separator: str | None, encoding: str) -> tuple[CsvFormat, int]:
    """Write the rows to `target` as plain UTF-8. Return the format, and the width of the first rows."""
    suffix = get_csv_suffix(path) or path.suffix
    with (
        open_text(path, "r", suffix, encoding=encoding) as source,
        target.open("w", encoding="utf-8", newline="") as output,
    ):
        lines = list(islice(source, _HEAD_LINE_COUNT)) or [""]
        if "\0" in lines[0]:
            raise UnicodeError("its first line has NUL characters")
        has_byte_order_mark = lines[0].startswith(BYTE_ORDER_MARK)
        lines[0] = lines[0].removeprefix(BYTE_ORDER_MARK)
        if separator_line := _SEPARATOR_LINE_PATTERN.fullmatch(lines[0]):
            separator = separator or separator_line[1]
            lines[0] = "\n"  # keeps the line numbers
        separator = separator or _infer_separator(lines)
        output.writelines(lines)
        shutil.copyfileobj(source, output)
        output.write(f"\n{_END_MARKER}\n")
        file_format = CsvFormat(
            suffix=suffix,
            separator=separator,
            encoding=encoding,
            line_terminator="\r\n" if getattr(source, "newlines", None) == "\r\n" else "\n",
            has_byte_order_mark=has_byte_order_mark,
            has_separator_line=bool(separator_line),
        )
    return file_format, max(_count_fields(lines, separator))


def _parse_rows(path: Path, separator: str, column_count: int, location: str) -> pd.DataFrame:
    """Return the fields of all rows, the header included. Only fields that a row lacks are missing."""
    import duckdb

    settings = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    try:
        with duckdb.connect(config={**settings}) as connection:
            table = connection.read_csv(
                str(path),
                all_varchar=True,
                auto_detect=False,
                header=False,
                columns={str(position): "VARCHAR" for position in range(column_count)},
                sep=separator,
                quotechar='"',
                escapechar='"',
                na_values="\0",
                null_padding=True,
                parallel=False,  # null_padding requires it if fields have line breaks
                max_line_size=_MAX_LINE_BYTES,
            ).to_arrow_table()
    except duckdb.InvalidInputException as error:
        line_number = re.search(r"Line: (\d+)", str(error))
        if "Expected Number of Columns" in str(error):
            cause = "more fields than the header"
        elif "unterminated quote" in str(error):
            cause = "an unterminated quote"
        else:
            raise ValueError(f"{location} is not valid CSV: {str(error).splitlines()[0]}") from error
        raise ValueError(
            f"{location} has {cause} in line {line_number[1] if line_number else '?'}. Enclose values that "
            f"contain {separator!r} or a quote in double quotes, and double the quotes inside them."
        ) from None
    rows = table.to_pandas()
    if rows.empty or rows.iloc[-1, 0] != _END_MARKER:
        raise ValueError(
            f"{location} has an unterminated quote near row {max(len(rows), 1):,}. Close or remove it."
        )
    return rows.iloc[:-1]


def read_csv_table(
    path: Path, table_name: str, *, separator: str | None = None, encoding: str = "utf-8"
) -> CsvTable:
    """Read a file, which may be compressed. If `separator` is None, it is inferred."""
    location = f"Table {table_name!r} ({str(path)!r})"
    if not path.exists():
        raise FileNotFoundError(
            f"Table {table_name!r} is given as the path {str(path)!r}, which does not exist."
        )
    # DuckDB needs downloaded extensions for most encodings, and treats some file names as glob patterns.
    with tempfile.TemporaryDirectory(prefix="tabdit-") as directory:
        decoded_path = Path(directory, "rows.csv")
        try:
            file_format, width = _decode_file(path, decoded_path, separator, encoding)
        except UnicodeError as error:
            raise ValueError(
                f"{location} is not {encoding} text: {getattr(error, 'reason', error)}. Save it as UTF-8, "
                "or give its encoding, such as cp1252 or utf-16, to --encoding or to pandas.read_csv."
            ) from None
        except Exception as error:
            if isinstance(error, OSError) and error.errno:
                raise OSError(error.errno, f"{location} cannot be read: {error.strerror}.") from None
            # Each compression module has its own exception types.
            raise ValueError(f"{location} cannot be read: {error}. Copy or export it again.") from error
        # The extra column admits a trailing separator.
        rows = _parse_rows(decoded_path, file_format.separator, width + 1, location)
    rows = rows.apply(lambda texts: unescape_formulas(texts.str.strip())) if len(rows) else rows
    return CsvTable(*extract_table(rows, file_format, location))
