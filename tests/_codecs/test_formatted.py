import numpy as np
import pandas as pd
import pytest

from tabdit._program.cells import MISSING
from tests._codecs.round_trips import assert_round_trips, decode_cells, fit_column_codec

TIMES = pd.Series(pd.date_range("2023-12-20", periods=60, freq="4567min"))


def encode_to_datetimes(codec, texts):
    return codec.metadata.time_grid.to_instants(codec.encode(pd.Series(texts))).astype("datetime64[us]")


def encode_to_numbers(codec, texts):
    return [
        float(codec.metadata.origin + cell * codec.metadata.step)
        for cell in codec.encode(pd.Series(texts)).tolist()
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    "text_format",
    [
        *(
            "%Y-%m-%d",
            "%d.%m.%Y",
            "%m/%d/%Y",
            "%d/%m/%y",
            "%y-%m-%d",
            "%Y/%m/%d",
            "%Y%m%d",
            "%d-%b-%y",
            "%d%b%Y",
        ),
        *("%d %B %Y", "%b %d, %Y", "%A, %B %d, %Y", "%d. %m. %Y", "%Y-%m", "%b %Y", "%m/%Y", "%m.%Y"),
        *("%Y-%m-%d %H:%M", "%Y-%m-%dT%H:%M:%S.%f", "%m/%d/%Y %I:%M:%S %p", "%a, %d %b %Y %H:%M:%S"),
    ],
)
def test_strftime_dates_are_parsed_and_round_trip(text_format):
    texts = TIMES.dt.strftime(text_format)
    codec = assert_round_trips(texts, "time")
    np.testing.assert_array_equal(
        encode_to_datetimes(codec, texts), pd.to_datetime(texts, format=text_format)
    )


@pytest.mark.parametrize(
    "texts",
    [
        ["1/2/2024", "12/31/2024", "3/15/2024"],
        ["1/2/2024 9:05", "12/31/2024 17:30"],
        ["31-DEC-2024", "01-MAY-2025"],
        ["2024Q4", "2025Q1"],
        ["2024-01-01T00:00:00", "2024-01-01T00:00:00.250000"],
        ["2024-01-01 10:00:00.5", "2024-01-01 10:00:00.123456789"],
        ["2024-01-01 10:00:00+01:00", "2024-07-01 10:00:00+02:00"],
        ["2024-01-01 10:00:00-0330", "2024-07-01 10:00:00-0330"],
        ["2024-01-01 10:00:00+00", "2024-07-01 10:00:00+00"],
        ["2024-01-01 10:00:00 UTC", None],
        ["2024-01-01 10:00 EST", "2024-01-02 11:00 EST"],
        ["2024-01-05", "9999-12-31", "0001-01-01", "2024-03-05"],
        ["2024-01-05", "n/a", "2024-01-07"],
        [20241231, 20250101, 20250215, 99991231],
        [20241231.0, 20250101.0, np.nan, 20250215.0],
    ],
)
def test_irregular_date_formats_round_trip(texts):
    assert_round_trips(texts, "time")


def test_ambiguous_date_order_requires_declaration():
    texts = ["01/02/2024", "03/04/2024"]
    with pytest.raises(
        ValueError, match=r"Column 'x' of table 'child' has 2 dates.*'01/02/2024'.*'day_first'"
    ):
        fit_column_codec(texts)
    assert str(encode_to_datetimes(assert_round_trips(texts, "time", "day_first"), texts)[0]).startswith(
        "2024-02-01"
    )
    assert str(encode_to_datetimes(assert_round_trips(texts, "time", "month_first"), texts)[0]).startswith(
        "2024-01-02"
    )
    with pytest.raises(
        ValueError, match=r"day first, such as '13/01/2024'.*month first, such as '01/14/2024'"
    ):
        fit_column_codec(["13/01/2024", "01/14/2024"])


def test_mixed_date_formats_decode_to_most_frequent():
    texts = pd.Series(["2024-01-20", "2024-01-21", "22.01.2024"])
    codec = fit_column_codec(texts)
    assert decode_cells(codec, codec.encode(texts)).tolist() == ["2024-01-20", "2024-01-21", "2024-01-22"]


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["1.234,50", "-7,00", "1.000.000,25"], [1234.5, -7, 1_000_000.25]),
        (["$12.00", "-$1,200.10", "$0.99"], [12, -1200.1, 0.99]),
        (["$12.00", "($5.00)"], [12, -5]),
        (["12,5 €", "1\u202f200,0 €"], [12.5, 1200]),
        (["CHF 1'234.50", "CHF 3.00"], [1234.5, 3]),
        (["12.5%", "7%", "100%"], [12.5, 7, 100]),
        (["1,234", "950"], [1234, 950]),
        (["1.234", "950", "1.200"], [1234, 950, 1200]),
        (["1.234", "0.950"], [1.234, 0.95]),
        (["1,234", "0,95"], [1.234, 0.95]),
        (["1,23,456", "12,000"], [123_456, 12_000]),
        (["5.0", "2.25", "10.5"], [5, 2.25, 10.5]),
        (["+1.5", "-2.5"], [1.5, -2.5]),
        (["1.50E-03", "-2.25E+10"], [0.0015, -2.25e10]),
        (["12.00-", "3.00"], [-12, 3]),
        (["70 kg", "81.5 kg"], [70, 81.5]),
    ],
)
def test_formatted_numbers_are_parsed_and_round_trip(texts, expected):
    assert encode_to_numbers(assert_round_trips(texts, "number"), texts) == expected


@pytest.mark.parametrize(
    "texts",
    [
        ["08:30", "17:45"],
        ["3:05 PM", "12:00 AM", "12:30 PM"],
        ["1:02:03.5", "101:00:00.0"],
        pd.to_timedelta([-3600, 0, 200_000], "s").astype(str).tolist(),
    ],
)
def test_formatted_durations_round_trip(texts):
    assert_round_trips(texts, "duration")


@pytest.mark.parametrize(
    "texts",
    [
        ["00123", "04100", "7"],
        ["10115", "90210", "60601"],
        ["101", "205", "990"],
        ["D44", "D15"],
        ["0", "1", "2", "3+"],
        ["1.2.10", "1.3.11", "2.1.10"],
        ["18-24", "25-34"],
        ["2019-20", "2010-11"],
        ["May", "June"],
        ["$5", "€5"],
    ],
)
def test_codes_are_inferred_as_categories(texts):
    assert_round_trips(texts * 3, "category")


def test_unparsed_texts_are_missing_and_common_ones_keep_their_frequency():
    texts = pd.Series(
        [f"{number / 10}" for number in range(600)] + ["<0.1"] * 300 + ["?"] * 100 + ["ask Ann"]
    )
    with pytest.warns(UserWarning, match=r"apart from 1 row such as 'ask Ann'"):
        codec = fit_column_codec(texts, min_entities=5)
    assert (codec.encode(texts)[600:] == MISSING).all()
    fractions = decode_cells(codec, [MISSING] * 4000).value_counts(normalize=True).to_dict()
    assert fractions == pytest.approx({"<0.1": 0.75, "?": 0.25}, abs=0.03)


def test_number_objects_among_texts_round_trip():
    assert_round_trips(pd.Series([1.5, "n/a", 2.25], dtype=object), "number")


def test_encode_accepts_converted_values_and_rejects_other_formats():
    codec = fit_column_codec(["31.12.2024", "01.01.2025"])
    assert codec.encode(pd.Series(pd.to_datetime(["2024-12-31"]))) == codec.encode(pd.Series(["31.12.2024"]))
    assert codec.encode(pd.Series(["2024-12-31"])) == codec.encode(pd.Series(["31.12.2024"]))
    with pytest.raises(ValueError, match=r"written like 31\.12\.2024.*'12/31/2024'"):
        codec.encode(pd.Series(["12/31/2024"]))


def test_declared_type_overrides_inference_or_raises():
    assert encode_to_numbers(assert_round_trips(["00123", "04100"], "number", "number"), ["00123"]) == [123]
    assert_round_trips([10115, 90210], "category", "category")
    with pytest.raises(ValueError, match=r"declared as 'number'.*'twelve'.*to_numeric"):
        fit_column_codec(["1", "twelve"], "number")
    with pytest.raises(ValueError, match=r"declared as 'time'.*to_datetime"):
        fit_column_codec([1.5, 2.5], "time")


@pytest.mark.parametrize(
    ("text_format", "dtype"),
    [
        ("%Y%m%d%H%M%S", "int64"),
        ("%Y%m%d%H%M", "int64"),
        ("%Y%m%dT%H%M%SZ", str),
        ("%d/%b/%Y:%H:%M:%S +0000", str),
    ],
)
def test_log_timestamps_round_trip(text_format, dtype):
    times = pd.date_range("2024-01-01", periods=300, freq="97min")
    codec = assert_round_trips(times.strftime(text_format).astype(dtype), "time")
    assert codec.metadata.time_grid.step == 97 * 60 * 10**6


def test_word_suffix_is_parsed_as_unit():
    assert_round_trips([f"{number} years" for number in range(18, 90)], "number")


def test_fixed_length_digits_are_codes_only_if_repeated():
    salaries = np.random.default_rng(0).integers(20_000, 90_000, 300).astype(str)
    assert fit_column_codec(salaries, min_entities=5).metadata.kind == "number"
    assert fit_column_codec(salaries[:60].repeat(5), min_entities=5).metadata.kind == "category"


@pytest.mark.parametrize(
    "texts",
    [
        ["1.234,50", "-7,00", "n/a", "12,25"],
        ["$12.00", "($5.00)"],
        ["31.12.2024", "01.01.2025", "31.12.9999"],
        ["5. März 2024", "17. Mai 2024"],
        ["2024-W05", "2024-W06"],
        ["08:30", "17:45"],
    ],
)
def test_padded_texts_give_the_same_codec(texts):
    padded_texts = [f"  {text}" for text in texts] + [f"{text} \u00a0" for text in texts]
    codec = fit_column_codec(padded_texts)
    assert codec == fit_column_codec(texts * 2)
    np.testing.assert_array_equal(codec.encode(pd.Series(padded_texts)), codec.encode(pd.Series(texts * 2)))


@pytest.mark.parametrize("template", ["{}.5", "2024-01-{:02}"])
def test_text_with_a_surrogate_code_point_is_missing(template):
    texts = pd.Series([*map(template.format, range(1, 29)), "caf\udce9"], dtype=object)
    with pytest.warns(UserWarning, match="apart from 1 row"):
        codec = fit_column_codec(texts, min_entities=5)
    assert (codec.encode(texts) == MISSING).tolist() == [False] * 28 + [True]
