"""Dates of six digits, spreadsheet serial numbers, month names in other languages and ISO weeks."""

import numpy as np
import pandas as pd
import pytest
from babel.dates import format_date

from tabdit._codecs.formatted import localized_dates
from tabdit._program.cells import MISSING
from tests._codecs.round_trips import assert_round_trips, decode_cells, fit_column_codec

SPREADSHEET_EPOCH = pd.Timestamp("1899-12-30")


def draw_dates(start, end, count=150):
    return pd.Series(np.random.default_rng(0).choice(pd.date_range(start, end, unit="us"), count))


def assert_parsed_as(values, expected_times, declared_type=None):
    codec = assert_round_trips(values, "time", declared_type)
    instants = codec.metadata.time_grid.to_instants(codec.encode(pd.Series(values)))
    np.testing.assert_array_equal(instants.astype("datetime64[us]"), expected_times)
    return codec


@pytest.mark.parametrize(
    ("start", "end", "dtype"),
    [
        ("1993-01-01", "1998-12-31", "int64"),
        ("1998-01-01", "2003-12-31", "str"),
        ("2000-01-01", "2004-12-31", "float64"),
        ("2019-01-01", "2020-12-31", "Int32"),
        ("1911-01-01", "1987-12-31", "int64"),
    ],
)
def test_yymmdd_integers_are_dates(start, end, dtype):
    dates = draw_dates(start, end)
    assert_parsed_as(dates.dt.strftime("%y%m%d").astype(int).astype(dtype), dates)


@pytest.mark.parametrize("text_format", ["%y%m%d", "%y%m%d 00:00:00", "%d%m%y", "%m%d%y"])
@pytest.mark.parametrize(("start", "end"), [("1997-01-01", "2002-12-31"), ("2015-01-01", "2026-12-31")])
def test_six_digit_texts_are_dates(start, end, text_format):
    dates = draw_dates(start, end)
    assert_parsed_as(dates.dt.strftime(text_format), dates)


@pytest.mark.parametrize("text_format", ["%y%m%d", "%Y%m"])
def test_monthly_integers_are_dates(text_format):
    dates = pd.Series(pd.date_range("2010-01-01", periods=40, freq="MS"))
    assert_parsed_as(dates.dt.strftime(text_format).astype(int), dates)


@pytest.mark.parametrize(("marker", "dtype"), [(np.nan, "float64"), (0, "int64"), (999_999, "Int64")])
def test_yymmdd_dates_may_be_missing(marker, dtype):
    integers = draw_dates("1998-01-01", "2003-12-31").dt.strftime("%y%m%d").astype(int).tolist()
    values = pd.Series(integers + [marker] * 200, dtype=dtype)
    codec = assert_round_trips(values, "time")
    assert (codec.encode(values)[150:] == MISSING).all()


@pytest.mark.parametrize(
    "integers",
    [
        np.random.default_rng(0).integers(100_000, 999_999, 300),
        np.arange(930_101, 930_129),
        [floor * 100 + room for floor in range(1, 13) for room in range(1, 29)],
        [a * 10_000 + b * 100 + c for a in range(11, 35) for b in range(1, 10) for c in range(1, 13)],
        [city + number for city in (30_300, 60_600, 70_100, 80_700) for number in range(1, 29)],
        [city + number for city in (12_200, 32_800, 72_200) for number in range(1, 60)],
        np.arange(10_100, 11_300, 100),
        [930_107, 950_521, 981_130],
    ],
    ids=[
        "random",
        "consecutive",
        "rooms",
        "district_codes",
        "postcodes_like_yymmdd",
        "postcodes_like_mmddyy",
        "round_amounts",
        "too_few",
    ],
)
def test_other_integers_are_not_dates(integers):
    assert fit_column_codec(integers).metadata.kind != "time"


def test_declaration_replaces_evidence_for_six_digits():
    assert_parsed_as([930_107, 10_521], pd.to_datetime(["1993-01-07", "2001-05-21"]), "time")
    assert_parsed_as(["010203", "040503"], pd.to_datetime(["2003-02-01", "2003-05-04"]), "day_first")


@pytest.mark.parametrize(
    ("start", "end"),
    [("1955-01-01", "2005-12-31"), ("1930-01-01", "1960-12-31"), ("2022-01-01", "2033-12-31")],
)
def test_two_digit_years_form_one_range_that_is_not_in_the_future(start, end):
    dates = draw_dates(start, end)
    assert_parsed_as(dates.dt.strftime("%d-%b-%y"), dates)


@pytest.mark.parametrize("declared_type", ["spreadsheet_date", "time"])
@pytest.mark.parametrize("frequency", ["D", "6h", "97min", "1000s"])
def test_spreadsheet_serial_numbers_are_dates(frequency, declared_type):
    times = pd.Series(pd.date_range("2023-12-31", periods=60, freq=frequency))
    numbers = (times - SPREADSHEET_EPOCH) / pd.Timedelta(days=1)
    assert numbers[0] == 45_291
    for values in (numbers, numbers.round(6), numbers.map("{:.6f}".format).str.replace(".", ",")):
        assert_parsed_as(values, times, declared_type)


def test_serial_numbers_that_are_mostly_valid_as_mmddyy_are_serial_numbers():
    dates = draw_dates("2009-07-06", "2017-09-22")
    assert_parsed_as((dates - SPREADSHEET_EPOCH).dt.days, dates, "time")


def test_spreadsheet_serial_numbers_need_a_declaration():
    integers = pd.Series([45_291, 45_292, None, 45_400], dtype="Int64")
    assert_round_trips(integers, "time", "spreadsheet_date")
    assert_round_trips(integers, "number")
    with pytest.raises(ValueError, match="declared as 'time'"):
        fit_column_codec(range(2010, 2022), "time")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("locale", "pattern"),
    [
        ("de", "d. MMMM y"),
        ("de", "EEE, dd. MMM y"),
        ("de", "EEEE, 'den' d. MMMM y"),
        ("de", "dd-LLL-yy"),
        ("de_AT", "d. MMMM y"),
        ("es", "EEE, d MMM y"),
        ("fr", "d MMM y"),
        ("it", "d MMM y"),
        ("nl", "d MMM y"),
        ("sk", "d MMM y"),
        *((locale, "full") for locale in ("es", "pt", "ru", "pl", "fi", "tr", "hu", "el", "ca", "ja", "vi")),
        *((locale, "long") for locale in ("cs", "hr", "lt", "uk", "hi", "he", "ko", "zh")),
    ],
)
def test_localized_dates_are_parsed_and_round_trip(locale, pattern):
    dates = draw_dates("2022-01-01", "2024-12-31", 40)
    assert_parsed_as([format_date(date, pattern, locale) for date in dates], dates)


@pytest.mark.parametrize("convert_case", [str.upper, str.lower, str.title])
@pytest.mark.parametrize("locale", ["fr", "ru"])
def test_stand_alone_month_names_keep_their_case(locale, convert_case):
    dates = pd.Series(pd.date_range("2022-01-01", periods=30, freq="MS"))
    assert_parsed_as([convert_case(format_date(date, "LLLL y", locale)) for date in dates], dates)


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (
            ["5. März 2024 um 14:30 Uhr", "17. Mai 2024 um 09:05 Uhr"],
            ["2024-03-05 14:30", "2024-05-17 09:05"],
        ),
        (["1er février 2024", "21 août 2024"], ["2024-02-01", "2024-08-21"]),
        (["3 fevrier 2024", "21 aout 2024"], ["2024-02-03", "2024-08-21"]),
        (["05. Mrz 2024", "21. Okt 2024"], ["2024-03-05", "2024-10-21"]),
        (["5 ene. 2024", "21 sep. 2024"], ["2024-01-05", "2024-09-21"]),
    ],
)
def test_common_spellings_are_parsed_and_round_trip(texts, expected):
    assert_parsed_as(texts, pd.to_datetime(expected))


def test_months_outside_the_training_data_are_written_in_its_language():
    codec = fit_column_codec(["30. Januar 2024", "1. Februar 2024", "2. März 2024"])
    cells = codec.encode(pd.Series(["2024-12-24"]))
    assert decode_cells(codec, cells).tolist() == ["24. Dezember 2024"]


@pytest.mark.slow
@pytest.mark.parametrize("template", ["Set {}", "Toyota Corolla {}", "Anna, 3. März {}", "INV-{}-12"])
def test_other_texts_with_years_are_not_dates(template):
    assert fit_column_codec([template.format(year) for year in range(2000, 2020)]).metadata.kind != "time"


def test_ordinary_texts_do_not_load_locales(monkeypatch):
    monkeypatch.setattr(localized_dates, "list_official_locales", lambda: pytest.fail("Locales were loaded."))
    addresses = [f"{number} Main Street" for number in range(500)]
    assert fit_column_codec(addresses).metadata.kind != "time"
    assert_round_trips([f"{day} May 2024" for day in range(1, 9)] + ["not recorded"], "time")


@pytest.mark.parametrize("text_format", ["%G-W%V", "%GW%V", "%G-W%V-%u", "%GW%V%u"])
def test_iso_weeks_are_parsed_and_round_trip(text_format):
    frequency = "D" if "%u" in text_format else "W-MON"
    dates = pd.Series(pd.date_range("2019-12-01", "2022-01-10", freq=frequency))
    assert_parsed_as(dates.dt.strftime(text_format), dates)


def test_week_53_occurs_only_in_long_years():
    codec = fit_column_codec(["2020-W52", "2021-W52"])
    cells = codec.encode(pd.Series(["2020-W52", "2021-W52", "2021-W53"]))
    assert decode_cells(codec, cells[:2] + 1).tolist() == ["2020-W53", "2022-W01"]
    assert cells[2] == MISSING
