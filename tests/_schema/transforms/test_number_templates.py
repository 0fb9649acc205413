import msgspec
import numpy as np
import pandas as pd
import pytest

from tabdit._data import subsampling

ROW_COUNT = 400


def make_column(write_text):
    """Return the texts that `write_text` makes of three uniform numbers from 0 to 1 for each row."""
    return pd.DataFrame({"x": [write_text(*row) for row in np.random.default_rng(0).random((ROW_COUNT, 3))]})


def write_duration(a, b, c):
    hours = f"{1 + int(a * 9)}h"
    minutes = f"{1 + int(b * 59)}m"
    return hours if c < 0.1 else minutes if c < 0.2 else f"{hours} {minutes}"


QUANTITIES = {
    "pressure": lambda a, b, c: f"{95 + a * 60:.0f}/{60 + b * 40:.0f}",
    "pressure_with_unit": lambda a, b, c: f"{95 + a * 60:.0f}/{60 + b * 40:.0f} mmHg",
    "duration": write_duration,
    "height": lambda a, b, c: f"{4 + int(a * b * 4)}'{int(c * 12)}\"",
    "size": lambda a, b, c: f"{600 + a * 2000:.0f}x{400 + b * 900:.0f}",
    "range": lambda a, b, c: f"{a * 50:.0f}-{a * 50 + 1 + b * 40:.0f}",
    "salary_range": lambda a, b, c: f"${30_000 + a * 9000:,.0f} - ${50_000 + b * 9000:,.0f}",
    "coordinates": lambda a, b, c: f"{47 + a:.3f}, {b * 9 - 5:.3f}",
    "currencies": lambda a, b, c: f"{'$' if c < 0.5 else '€'}{1 + a * 2000:,.2f}",
    "weights": lambda a, b, c: f"{50 + a * 50:.0f} kg" if c < 0.7 else f"{110 + a * 110:.0f} lb",
    "decimal_comma": lambda a, b, c: f"{1 + a * 9:.1f} {'kg' if c < 0.5 else 'g'}".replace(".", ","),
    "censored": lambda a, b, c: f">{10 + a * 9:.1f}" if c < 0.04 else f"{a * 10:.3f}",
    "word": lambda a, b, c: "refused" if c < 0.1 else f"{95 + a * 60:.0f}/{60 + b * 40:.0f}",
    "missing": lambda a, b, c: None if c < 0.1 else f"{95 + a * 60:.0f}/{60 + b * 40:.0f}",
    "null_marker": lambda a, b, c: "n/a" if c < 0.1 else f"{95 + a * 60:.0f}/{60 + b * 40:.0f}",
}
OTHER_TEXTS = {
    "phone": lambda a, b, c: f"({200 + a * 700:.0f}) {200 + b * 700:.0f}-{c * 9999:04.0f}",
    "local_phone": lambda a, b, c: f"{200 + b * 700:.0f}-{1000 + c * 8999:.0f}",
    "spaced_phone": lambda a, b, c: f"+49 {100 + b * 800:.0f} {c * 10**7:.0f}",
    "order": lambda a, b, c: f"A-{a * 9999:.0f}",
    "order_line": lambda a, b, c: f"{1000 + a * 8999:.0f}-{1 + b * 9:.0f}",
    "invoice": lambda a, b, c: f"{2020 + a * 4:.0f}/{b * 900:.0f}",
    "ip_address": lambda a, b, c: f"10.{a * 255:.0f}.{b * 255:.0f}.{c * 255:.0f}",
    "version": lambda a, b, c: f"{a * 40:.0f}.{b * 20:.0f}.{c * 9:.0f}",
    "prerelease": lambda a, b, c: f"{a * 9:.0f}.{b * 20:.0f}b{c * 9:.0f}",
    "zip_plus_four": lambda a, b, c: f"{10_000 + a * 80_000:.0f}-{1000 + b * 8000:.0f}",
    "polish_postcode": lambda a, b, c: f"{10 + a * 80:.0f}-{100 + b * 800:.0f}",
    "dutch_postcode": lambda a, b, c: f"{1000 + a * 8000:.0f} {'AB' if c < 0.5 else 'XK'}",
    "month_and_day": lambda a, b, c: f"{1 + int(a * 12)}/{1 + int(b * 28)}",
    "date": lambda a, b, c: f"{1 + int(a * 28)}/{1 + int(b * 12)}/{2000 + c * 9:.0f}",
    "seat": lambda a, b, c: f"{1 + a * 30:.0f}{'ABCDEF'[int(b * 6)]}",
    "age_band": lambda a, b, c: f"{int(a * b * 20) * 5}-{int(a * b * 20) * 5 + 4}",
    "one_currency": lambda a, b, c: f"${a * 2000:,.2f}",
}


@pytest.mark.slow
@pytest.mark.parametrize("name", QUANTITIES)
def test_quantities_are_numbers_and_keep_their_format(round_trip, name):
    table = make_column(QUANTITIES[name])

    schema, restored = round_trip(table)

    assert schema.metadata[0].kind == "number"
    assert len(schema.transforms) == 1
    pd.testing.assert_frame_equal(restored, table)


@pytest.mark.filterwarnings("ignore:.*seems to hold numbers")
@pytest.mark.parametrize("name", OTHER_TEXTS)
def test_codes_and_labels_are_not_split(round_trip, name):
    schema, _ = round_trip(make_column(OTHER_TEXTS[name]))

    assert schema.transforms == ()


def test_declared_type_wins(round_trip):
    schema, _ = round_trip(make_column(QUANTITIES["pressure"]), column_types={"x": "category"})

    assert [metadata.kind for metadata in schema.metadata] == ["category"]


def test_template_of_few_entities_is_not_stored(round_trip):
    table = make_column(QUANTITIES["weights"]).assign(id=np.arange(ROW_COUNT) // 10)
    table.loc[:39, "x"] = "11 stone"

    schema, restored = round_trip(table, key="id")

    assert b"stone" not in msgspec.json.encode(schema)
    assert restored["x"].tolist() == ["(other)"] * 40 + table["x"][40:].tolist()


def test_out_of_core_table(round_trip, monkeypatch):
    monkeypatch.setattr(subsampling, "MAX_IN_MEMORY_ROWS", 300)
    table = make_column(write_duration)

    _, restored = round_trip(table)

    pd.testing.assert_frame_equal(restored, table)


def test_multi_level_labels(round_trip):
    table = make_column(QUANTITIES["weights"]).set_axis(
        pd.MultiIndex.from_tuples([("body", "weight")]), axis=1
    )

    _, restored = round_trip(table)

    pd.testing.assert_frame_equal(restored, table)
