"""Numbers such as 1.234 and 1,234, whose column does not show the decimal separator."""

import numpy as np
import pandas as pd
import pytest

from tests._codecs.round_trips import infer_stored_schema, round_trip_table

RNG = np.random.default_rng(0)
RENTS = RNG.integers(1000, 3000, 200)
FEES = RNG.integers(50, 400, (5, 200))


def format_thousands(integers, separator="."):
    return [f"{integer:,}".replace(",", separator) for integer in integers]


def infer_rents(table, **options):
    """Return the numbers that the first column of `table` is read as."""
    schema, encoded = infer_stored_schema(table, key=None, **options)
    metadata = schema.child.codecs[0].metadata
    return float(metadata.origin) + encoded.cells[:, 0] * float(metadata.step)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("separator", "other_columns", "expected_scale"),
    [
        (".", {}, 1e-3),
        (",", {}, 1),
        (".", {"fee": FEES[0], "total": format_thousands(RENTS + FEES[0])}, 1),
        (".", {"fee": FEES[0] / 1000, "total": format_thousands(RENTS + FEES[0])}, 1e-3),
        (",", {"fee": FEES[0] / 1000, "total": format_thousands(RENTS + FEES[0], ",")}, 1e-3),
        (".", {**dict(zip("abcde", FEES, strict=True)), "total": RENTS + FEES.sum(axis=0)}, 1),
        (".", {"balance": np.cumsum(RENTS)}, 1),
        (".", {"area": [f"{fee},5" for fee in FEES[0]]}, 1),
        (",", {"area": [f"{fee},5" for fee in FEES[0]]}, 1e-3),
        (".", {"area": [f"{fee}.5" for fee in FEES[0]]}, 1e-3),
        (".", {"value": format_thousands(RENTS * 1001 + FEES[0])}, 1),
        (".", {"date": "31.12.2024", "fee": FEES[0]}, 1e-3),
        (
            ".",
            {"area": [f"{fee},5" for fee in FEES[0]], "total": RENTS / 1000 + FEES[1], "fee": FEES[1]},
            1e-3,
        ),
    ],
)
def test_ambiguous_numbers_follow_the_other_columns(separator, other_columns, expected_scale):
    table = pd.DataFrame({"rent": format_thousands(RENTS, separator), **other_columns})
    np.testing.assert_allclose(infer_rents(table), RENTS * expected_scale)


def test_thousands_points_are_written_back():
    table = pd.DataFrame({"rent": RENTS, "fee": FEES[0], "total": RENTS + FEES[0]}).apply(format_thousands)
    pd.testing.assert_frame_equal(round_trip_table(table, key=None), table)


def test_semicolon_separator_suggests_a_decimal_comma():
    table = pd.DataFrame({"rent": format_thousands(RENTS)})
    table.attrs["separator"] = ";"
    np.testing.assert_allclose(infer_rents(table), RENTS)


@pytest.mark.parametrize(
    ("column_types", "area_separator", "expected_scale"),
    [({"rent": "decimal_point"}, ",", 1e-3), ({"rent": "decimal_comma"}, ".", 1)],
)
def test_declaration_overrides_the_other_columns(column_types, area_separator, expected_scale):
    table = pd.DataFrame(
        {"rent": format_thousands(RENTS), "area": [f"{fee}{area_separator}5" for fee in FEES[0]]}
    )
    np.testing.assert_allclose(infer_rents(table, column_types=column_types), RENTS * expected_scale)


def test_declaration_that_contradicts_the_column_raises():
    with pytest.raises(ValueError, match=r"'rent'.*declared as 'decimal_comma'"):
        infer_rents(pd.DataFrame({"rent": ["1.5", "2.25"]}), column_types={"rent": "decimal_comma"})
