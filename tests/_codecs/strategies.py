"""Hypothesis strategies for tables with every supported column type. Each column round-trips exactly."""

import datetime as dt
import uuid
from dataclasses import dataclass
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
from hypothesis import strategies as st


def _choose_from(options, dtype=None):
    return lambda indices: pd.Series([options[index % len(options)] for index in indices], dtype=dtype)


def _make_times(indices, freq, start="2021-03-01", **options):
    return pd.Series(pd.date_range(start, periods=indices.max(initial=0) + 1, freq=freq, **options)[indices])


def _cast_to_arrow(make_column, arrow_type):
    return lambda indices: pd.Series(
        pd.arrays.ArrowExtensionArray(pa.array(make_column(indices).tolist()).cast(arrow_type))
    )


def _make_cents(indices):
    return pd.Series([Decimal(int(index) * 37 - 500).scaleb(-2) for index in indices], dtype=object)


def _make_dates(indices):
    return _make_times(indices, "D").dt.date


# Each function maps (rows,) indices from 0 to 99 to a column. Times increase with the index.
TIME_COLUMNS = {
    "daily": lambda indices: _make_times(indices, "D"),
    "seconds": lambda indices: _make_times(indices, "7s", unit="s"),
    "milliseconds": lambda indices: _make_times(indices, "250ms", unit="ms"),
    "nanoseconds": lambda indices: _make_times(indices, "1001ns", unit="ns"),
    "business days": lambda indices: _make_times(indices, "B"),
    "month ends": lambda indices: _make_times(indices, "ME"),
    "hourly with a clock change": lambda indices: _make_times(indices, "h", "2021-10-30", tz="Europe/Berlin"),
    "daily with a clock change": lambda indices: _make_times(indices, "D", tz="America/New_York"),
    "fixed offset": lambda indices: _make_times(
        indices, "15min", tz=dt.timezone(dt.timedelta(hours=5, minutes=30))
    ),
    "months": lambda indices: _make_times(indices, "MS").dt.to_period("M"),
    "weeks": lambda indices: _make_times(indices, "W").dt.to_period("W"),
    "date objects": _make_dates,
    "datetime objects": lambda indices: pd.Series(
        _make_times(indices, "h").array.to_pydatetime(), dtype=object
    ),
    "arrow dates": _cast_to_arrow(_make_dates, pa.date32()),
    "arrow timestamps": _cast_to_arrow(
        lambda indices: _make_times(indices, "h", tz="UTC"), pa.timestamp("ms", "Asia/Tokyo")
    ),
    "ISO text": lambda indices: _make_times(indices, "h").dt.strftime("%Y-%m-%dT%H:%M:%SZ"),
    "German text": lambda indices: (
        _make_times(indices, "MS").add(pd.Timedelta(days=20)).dt.strftime("%d.%m.%Y")
    ),
}
COLUMNS = {
    **TIME_COLUMNS,
    **{
        dtype: lambda indices, dtype=dtype: pd.Series(indices % 23).astype(dtype)
        for dtype in ("int8", "uint8", "int64", "uint64", "Int16", "UInt32", "int32[pyarrow]", "float16")
    },
    **{
        f"prices as {dtype}": lambda indices, dtype=dtype: pd.Series((indices * 37 - 500) / 100).astype(dtype)
        for dtype in ("float64", "float32", "Float32", "Float64", "double[pyarrow]", "object")
    },
    "steps of 5": lambda indices: pd.Series(indices * 5),
    "tiny": lambda indices: pd.Series(indices / 1e9),
    "huge": lambda indices: pd.Series(indices * 1e15),
    "19 digits": lambda indices: pd.Series(9_123_456_789_012_345_678 + indices * 3),
    "infinities": _choose_from([0.5, np.inf, 1.25, -np.inf]),
    "decimals": _make_cents,
    "arrow decimals": _cast_to_arrow(_make_cents, pa.decimal128(7, 2)),
    "dollars": lambda indices: pd.Series([f"${index * 123.45:,.2f}" for index in indices]),
    "German numbers": lambda indices: pd.Series([f"{index + 1}.{index * 7:03},50" for index in indices]),
    "timedeltas": lambda indices: pd.Series(pd.to_timedelta(indices * 90 - 300, "s")),
    "arrow durations": _cast_to_arrow(
        lambda indices: pd.Series(pd.to_timedelta(indices, "min")), pa.duration("s")
    ),
    "times of day": lambda indices: _make_times(indices, "10min").dt.time,
    **{
        f"{dtype} flags": _choose_from([True, False], dtype)
        for dtype in ("bool", "boolean", "bool[pyarrow]", "object")
    },
    **{
        f"{dtype} text": _choose_from(["red", "green", "NA", "größer", ""], dtype)
        for dtype in (None, "object", "string[python]", "string[pyarrow]", pd.ArrowDtype(pa.large_string()))
    },
    "codes": _choose_from(["00123", "04100", "90210"]),
    "mixed objects": _choose_from(["a", 1, 2.5, "b"], object),
    "categorical": _choose_from(["b", "c", "a"], "category"),
    "ordered": _choose_from(["low", "high"], pd.CategoricalDtype(["low", "high"], ordered=True)),
    "bins": lambda indices: pd.Series(pd.cut(indices, [-1, 30, 60, 100])),
    "arrow dictionary": _cast_to_arrow(_choose_from(["x", "y"]), pa.dictionary(pa.int32(), pa.string())),
    "constant": _choose_from([3.5]),
    "empty": _choose_from([np.nan]),
    "empty objects": _choose_from([None], object),
}
KEYS = {
    "integers": lambda indices: pd.Series(indices + 1),
    "small integers": lambda indices: pd.Series(indices, dtype="uint8"),
    "nullable integers": lambda indices: pd.Series(indices * 7, dtype="Int32"),
    "floats": lambda indices: pd.Series(indices + 1.0),
    "19 digits": lambda indices: pd.Series(9_000_000_000_000_000_001 + indices * 1_234_567_891),
    "codes": lambda indices: pd.Series([f"C{index:04}" for index in indices]),
    "words": lambda indices: pd.Series(
        [f"{'abcdefghij'[index % 10]}{'klmnopqrst'[index // 10]} unit" for index in indices]
    ),
    "e-mail addresses": lambda indices: pd.Series([f"user{index}@mail.test" for index in indices]),
    "UUID text": lambda indices: pd.Series(
        [str(uuid.uuid5(uuid.NAMESPACE_OID, str(index))) for index in indices]
    ),
    "UUIDs": lambda indices: pd.Series([uuid.uuid5(uuid.NAMESPACE_OID, str(index)) for index in indices]),
    "categorical": lambda indices: pd.Series([f"store {index}" for index in indices], dtype="category"),
    "dates": lambda indices: _make_times(indices, "D"),
}
_LABELS = ["a", "b", "two words", "", "größe", "a.b[0]", "index", "level_0", "auto", 0, 7, 2.5, ("x", 1)]


@dataclass
class Tables:
    """The child's rows are in the parent's order, and oldest first."""

    child: pd.DataFrame
    parent: pd.DataFrame
    key: str | list[str]
    time: str | None


def _add_missing_values(values, rng):
    if isinstance(values.dtype, np.dtype) and values.dtype.kind in "iub":
        return values
    return values.mask(rng.random(len(values)) < 0.2)


def _draw_columns(draw, rng, row_count):
    columns = {}
    for label in draw(st.lists(st.sampled_from(_LABELS), max_size=4, unique=True)):
        # Few distinct values, so that none is inferred as an identifier.
        integers = rng.choice(rng.integers(0, 100, 9), row_count)
        values = COLUMNS[draw(st.sampled_from(list(COLUMNS)))](integers)
        values = _add_missing_values(values, rng) if draw(st.booleans()) else values
        columns[label] = values.cat.remove_unused_categories() if values.dtype == "category" else values
    return columns


def _build_frame(columns):
    frame = pd.DataFrame(dict(enumerate(columns.values())))
    return frame.set_axis(pd.Index(list(columns), tupleize_cols=False), axis=1)


@st.composite
def draw_tables(draw, min_entities=1, max_entities=30):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    entity_count = draw(st.integers(min_entities, max_entities))
    lengths = rng.integers(0, draw(st.integers(2, 8)), entity_count)
    lengths[0] += 1
    entity_indices = np.repeat(np.arange(entity_count), lengths)
    keys = {"id": KEYS[draw(st.sampled_from(list(KEYS)))](rng.permutation(100)[:entity_count])}
    if draw(st.booleans()):
        keys["branch"] = pd.Series(rng.choice(["north", "south"], entity_count))
    child = {label: values.iloc[entity_indices].reset_index(drop=True) for label, values in keys.items()}
    time = draw(st.sampled_from([None, *TIME_COLUMNS]))
    if time:
        child["when"] = TIME_COLUMNS[time](
            np.concatenate([np.sort(rng.integers(0, 100, length)) for length in lengths])
        )
    child = _build_frame(_draw_columns(draw, rng, len(entity_indices)) | child)
    parent = _build_frame(keys | _draw_columns(draw, rng, entity_count))
    return Tables(child, parent, list(keys) if len(keys) > 1 else "id", time and "when")
