"""Dates, durations and numbers that a table stores as text, and that are decoded to the same format."""

from collections.abc import Sequence
from decimal import Decimal

import numpy as np
import pandas as pd

from tabdit._codecs.base import Codec
from tabdit._codecs.duration import DurationCodec
from tabdit._codecs.formatted.duration_format import DurationFormat
from tabdit._codecs.formatted.number_format import NumberFormat
from tabdit._codecs.formatted.serial_date_format import SerialDateFormat
from tabdit._codecs.formatted.time_format import TimeFormat
from tabdit._codecs.instants import Instants
from tabdit._codecs.numeric import NUMERIC_TYPES, NumericCodec
from tabdit._codecs.time import TimeCodec
from tabdit._data.column_profile import infer_value_type, is_null_marker, to_texts
from tabdit._data.dtypes import to_object_series
from tabdit._messages import format_count, format_value
from tabdit._program.cells import MISSING
from tabdit._program.column_metadata import ColumnMetadata

type InstantFormat = TimeFormat | SerialDateFormat
type TextFormat = NumberFormat | DurationFormat | TimeFormat | SerialDateFormat

_ISO_DATE_FORMAT = TimeFormat("%Y-%m-%d")


def parse_times(time_formats: Sequence[InstantFormat], texts: list[str]) -> tuple[np.ndarray, Instants]:
    """Return the (texts,) mask of the texts that one of `time_formats` parses, and their instants."""
    is_parsed = np.zeros(len(texts), bool)
    microseconds = np.zeros(len(texts), np.int64)
    nanoseconds = np.zeros(len(texts), np.int64)
    for time_format in time_formats:
        unparsed_indices = np.flatnonzero(~is_parsed)
        is_match, instants, _ = time_format.parse_with_offsets([texts[index] for index in unparsed_indices])
        indices = unparsed_indices[is_match]
        is_parsed[indices] = True
        microseconds[indices] = instants.microseconds
        nanoseconds[indices] = instants.nanoseconds
    return is_parsed, Instants(microseconds[is_parsed], nanoseconds[is_parsed], time_formats[0].zone)


class FormattedCodec(Codec, frozen=True, tag="formatted"):
    """Null markers such as "n/a" encode as missing, and missing cells decode to them at their frequencies."""

    inner_codec: NumericCodec | DurationCodec | TimeCodec
    # All formats parse, and the first one formats. Empty if the values are objects among a few texts.
    text_formats: tuple[TextFormat, ...]
    null_markers: tuple[str | None, ...] = ()
    null_marker_fractions: tuple[float, ...] = ()
    is_stored_as_integers: bool = False  # dates in a numeric dtype, such as 20241231 or 45291.75

    @property
    def metadata(self) -> ColumnMetadata:
        return self.inner_codec.metadata

    @property
    def _marker_texts(self) -> list[str]:
        return [marker for marker in self.null_markers if marker is not None]

    @property
    def details(self) -> str:
        parts = [self.inner_codec.details]
        if self.text_formats:
            parts.append(f"written like {self.text_formats[0].example_text}")
        if self._marker_texts:
            parts.append(f"{', '.join(map(format_value, self._marker_texts))} modeled as missing")
        return "; ".join(parts)

    def _parse_to_cells(self, texts: list[str]) -> tuple[np.ndarray, np.ndarray]:
        """Return the (texts,) mask of the texts that have a training format, and their cells."""
        texts = [text.strip() for text in texts]
        main_format = self.text_formats[0]
        if isinstance(main_format, NumberFormat | DurationFormat):
            is_parsed, values = main_format.parse_texts(texts)
            return is_parsed, self.inner_codec.encode(values)
        assert isinstance(self.inner_codec, TimeCodec)
        time_formats = [
            text_format
            for text_format in self.text_formats
            if isinstance(text_format, TimeFormat | SerialDateFormat)
        ]
        is_parsed, instants = parse_times([*time_formats, _ISO_DATE_FORMAT], texts)
        return is_parsed, self.inner_codec.encode_instants(instants)

    def _encode_distinct(self, distinct_values: pd.Series) -> np.ndarray:
        cells = np.full(len(distinct_values), MISSING)
        is_text = np.array([isinstance(value, str) for value in distinct_values.tolist()], bool)
        is_parsed = np.zeros(len(distinct_values), bool)
        if self.text_formats and (is_text.any() or self.is_stored_as_integers):
            is_parsed, parsed_cells = self._parse_to_cells(to_texts(distinct_values))
            cells[is_parsed] = parsed_cells
        if self.is_stored_as_integers and infer_value_type(distinct_values) in NUMERIC_TYPES:
            return cells
        # The caller may have converted the column since the fit. Unparsed texts remain missing.
        is_converted = ~is_parsed & ~is_text
        cells[is_converted] = self.inner_codec.encode(distinct_values[is_converted])
        return cells

    def encode(self, values: pd.Series) -> np.ndarray:
        cells = super().encode(values)
        unparsed = values[(cells == MISSING) & values.notna().to_numpy()].tolist()
        invalid = [
            text
            for text in to_texts(to_object_series(unparsed))
            if text.strip() not in map(str.strip, self._marker_texts) and not is_null_marker([text])[0]
        ]
        if self.text_formats and len(invalid) > len(values) / 2 and any(map(str.isdigit, invalid[0])):
            raise ValueError(
                f"{self.location} was written like {self.text_formats[0].example_text} in training, but now "
                f"has {format_count(len(invalid), 'other value')}, such as {format_value(invalid[0])}. Use "
                "the same format, or convert them with pandas.to_datetime or pandas.to_numeric."
            )
        return cells

    def _to_stored_values(self, texts: list[str]) -> pd.Series:
        """Return `texts` as objects that the training dtype accepts."""
        if not self.is_stored_as_integers:
            return to_object_series(texts)
        to_fraction = Decimal if self.dtype.name.startswith("decimal") else float
        return to_object_series([to_fraction(text) if "." in text else int(text) for text in texts])

    def _format_cells(self, cells: np.ndarray) -> pd.Series:
        text_format = self.text_formats[0] if self.text_formats else None
        if isinstance(text_format, TimeFormat | SerialDateFormat):
            assert isinstance(self.inner_codec, TimeCodec)
            return self._to_stored_values(text_format.format_values(self.inner_codec.decode_instants(cells)))
        values = self.inner_codec.decode(cells, np.random.default_rng(0))
        return values if text_format is None else to_object_series(text_format.format_values(values))

    def _decode_distinct(self, distinct_cells: np.ndarray, codes: np.ndarray) -> pd.Series:
        return self.dtype.build_series(self._format_cells(distinct_cells), codes)

    def decode(self, cells: np.ndarray, rng: np.random.Generator) -> pd.Series:
        if not self.null_markers:
            return super().decode(cells, rng)
        distinct_cells, codes = self.factorize_cells(cells)
        values = to_object_series(
            [*self._format_cells(distinct_cells), *self._to_stored_values(self._marker_texts)]
        )
        marker_codes = [
            -1 if marker is None else len(distinct_cells) + self._marker_texts.index(marker)
            for marker in self.null_markers
        ]
        probabilities = np.array(self.null_marker_fractions) / sum(self.null_marker_fractions)
        # One draw for each row, so that a row's marker does not depend on its batch.
        drawn_codes = rng.choice(marker_codes, len(codes), p=probabilities)
        return self.dtype.build_series(values, np.where(codes < 0, drawn_codes, codes))
