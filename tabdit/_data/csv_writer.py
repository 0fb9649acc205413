"""Write a table in the format of the CSV file that was read."""

from collections.abc import Iterable
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from tabdit._data.csv_format import BYTE_ORDER_MARK, CsvFormat, CsvNumberFormat, open_text
from tabdit._data.csv_formulas import escape_formulas


def _format_column(values: pd.Series, number_format: CsvNumberFormat) -> pd.Series:
    decimals = number_format.min_decimals
    if values.dtype.kind == "f" and decimals is not None:
        trim: Literal["k", "-"] = "k" if decimals else "-"
        texts = values.map(
            lambda value: np.format_float_positional(value, min_digits=decimals, trim=trim),
            na_action="ignore",
        )
    elif values.dtype.kind in "biufmM":
        texts = values.astype("str")
    else:
        texts = escape_formulas(values.astype("str"))
    return texts.astype("str").fillna(number_format.null_marker)


def write_csv_table(batches: Iterable[pd.DataFrame], path: Path, file_format: CsvFormat) -> int:
    """Write `batches`, of which there is at least one, and return the number of rows."""
    row_count = 0
    # Only a surrogate, such as a generated name, can have a character that the input's encoding lacks.
    options = {"encoding": file_format.encoding, "errors": "replace", "newline": ""}
    with open_text(path, "w", file_format.suffix, **options) as file:
        if file_format.has_byte_order_mark:
            file.write(BYTE_ORDER_MARK)
        if file_format.has_separator_line:
            file.write(f"sep={file_format.separator}{file_format.line_terminator}")
        for index, batch in enumerate(batches):
            names = ["" if label in file_format.unnamed_labels else str(label) for label in batch]
            columns = [
                _format_column(values, file_format.number_formats.get(label, CsvNumberFormat()))
                for label, values in batch.items()
            ]
            pd.concat(columns, axis=1).to_csv(
                file,
                sep=file_format.separator,
                lineterminator=file_format.line_terminator,
                header=index == 0 and escape_formulas(pd.Series(names, dtype="str")).tolist(),
                index=False,
            )
            row_count += len(batch)
    return row_count
