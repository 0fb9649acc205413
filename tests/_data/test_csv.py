"""Read and write CSV files, without a model."""

import gzip
import warnings

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tabdit._data.csv_dtypes import convert_columns
from tabdit._data.csv_format import CsvFormat
from tabdit._data.csv_formulas import escape_formulas, unescape_formulas
from tabdit._data.csv_reader import read_csv_table
from tabdit._data.csv_writer import write_csv_table

HEADER = "client,date,amount,note"
ROWS = [
    f"{1 + row // 4},2024-01-{10 + row},{row}.50,{'rent' if row % 2 else 'gas bill'}" for row in range(12)
]
CLEAN_TEXT = "\n".join([HEADER, *ROWS, ""])
EXPECTED = pd.DataFrame(
    {
        "client": [1 + row // 4 for row in range(12)],
        "date": [f"2024-01-{10 + row}" for row in range(12)],
        "amount": [row + 0.5 for row in range(12)],
        "note": ["gas bill", "rent"] * 6,
    }
)


@pytest.fixture
def read_text(tmp_path):
    """Return a function that writes text to a file, and returns the table and the format that are read."""

    def read(text, name="table.csv", **options):
        path = tmp_path / name
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return convert_columns(read_csv_table(path, "child", **options), {})

    return read


EQUIVALENT_TEXTS = {
    "clean": CLEAN_TEXT,
    "semicolons": CLEAN_TEXT.replace(",", ";"),
    "tabs": CLEAN_TEXT.replace(",", "\t"),
    "pipes": CLEAN_TEXT.replace(",", "|"),
    "separator_line": "sep=^\n" + CLEAN_TEXT.replace(",", "^"),
    "padding": CLEAN_TEXT.replace(",", "  , "),
    "quotes": '"' + CLEAN_TEXT.replace(",", '","').replace("\n", '"\n"')[:-1],
    "blank_lines": "\n\n" + CLEAN_TEXT.replace("\n", "\n\n  \n,,,\n"),
    "byte_order_mark": "\ufeff" + CLEAN_TEXT,
    "crlf": CLEAN_TEXT.replace("\n", "\r\n"),
    "mixed_line_terminators": CLEAN_TEXT.replace("\n", "\r\n", 3),
    "no_final_line_terminator": CLEAN_TEXT.rstrip(),
    "trailing_separator": CLEAN_TEXT.replace("\n", ",\n"),
    "trailing_separator_in_rows": HEADER + "\n" + ",\n".join([*ROWS, ""]),
    "trailing_separator_in_header": CLEAN_TEXT.replace("\n", ",\n", 1),
}


@pytest.mark.slow
@pytest.mark.parametrize("text", EQUIVALENT_TEXTS.values(), ids=EQUIVALENT_TEXTS)
def test_dialects_give_same_table_without_warning(read_text, text):
    with warnings.catch_warnings(action="error"):
        pd.testing.assert_frame_equal(read_text(text)[0], EXPECTED)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Bank export\nMarch 2024\n\n" + CLEAN_TEXT, "2 rows above the header, such as 'Bank export'"),
        ("Period:,March,,\n,,,\n" + CLEAN_TEXT, "1 row above the header"),
        (CLEAN_TEXT.replace("\n", "\n,YYYY-MM-DD,EUR,\n", 1), "1 row of units"),
        (CLEAN_TEXT + "Total,,72.00,\n", "1 row of totals or notes, such as 'Total,,72.00'"),
        (CLEAN_TEXT + ",,72.00,\n", "1 row of totals"),
        (CLEAN_TEXT + "Summe,,72.00,\n\nExported on 1 May\n", "2 rows of totals or notes"),
        (CLEAN_TEXT.replace(ROWS[4], "Subtotal,,8.00,\n" + ROWS[4]), "1 row of totals"),
        (CLEAN_TEXT.replace(ROWS[4], ",,8.00,Total for 1\n" + ROWS[4]), "1 row of totals"),
        (CLEAN_TEXT.replace(ROWS[4], HEADER + "\n" + ROWS[4]), "1 row with a copy of the header"),
    ],
    ids=range(9),
)
def test_rows_that_are_not_data_are_skipped_with_warning(read_text, text, message):
    with pytest.warns(UserWarning, match=f"Table 'child'.* skipped {message}"):
        pd.testing.assert_frame_equal(read_text(text)[0], EXPECTED)


@pytest.mark.slow
@pytest.mark.parametrize(
    "text",
    [
        "id,note\n#1,a\n#2,b\n3,c\n",
        "brand,sales\nTotal,5\nShell,6\nTotal,7\n",
        ",value\n0,a\n1,b\n2,c\n",
        "id,a,b,c\n" + "".join(f"C{row},1,2,3\n" for row in range(30)) + "C30,,,\n",
        "name,2019,2020\n" + "a,1500,1600\n" * 8,
        "name,score\na,pending\n" + "b,1\n" * 40 + "c,pending\n",
        "id,tags,note\n1,a;b,x\n2,c;d\n3,e;f\n",
        "400,410,420\n" + "1,2,3\n" * 8,
        "value,name\nN.D.,a\n" + "1,b\n" * 30,
        "id,value\n" + "1,5\n" * 30 + "ABC-1,\n",
        "item,price\n" + "Soap,5\n" * 8 + "Total care,6\n",
        "first name\nAnn Lee\nBo Wu\n",
    ],
    ids=range(12),
)
def test_unusual_data_rows_are_kept(read_text, text):
    with warnings.catch_warnings(action="error"):
        assert len(read_text(text)[0]) == text.count("\n") - 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("\n".join(ROWS), "has no header"),
        ("x,a\ny,b\n" * 9, "has no header"),
        (CLEAN_TEXT + "4,2024-02-01,1,200.00,rent\n", "1 row with more values than the header"),
        (CLEAN_TEXT + "\n".join(ROWS * 20) + "\n1,2,3,4,5,6,7\n", "more fields than the header in line 254"),
        (CLEAN_TEXT + "4,2024-02-01,1\n", "1 row with fewer than the header's 4 fields"),
        (CLEAN_TEXT.replace("rent", '"rent', 1), "quote"),
        (CLEAN_TEXT.replace("rent", "café").encode("cp1252"), "is not utf-8 text.*--encoding"),
        (CLEAN_TEXT.encode("utf-16-le"), "is not utf-8 text"),
    ],
    ids=range(9),
)
def test_malformed_file_raises_with_table_and_cause(read_text, text, message):
    with pytest.raises(ValueError, match=f"Table 'child'.*{message}"):
        read_text(text)


def test_truncated_archive_raises(read_text):
    with pytest.raises(ValueError, match=r"Table 'child'.*cannot be read"):
        read_text(gzip.compress(CLEAN_TEXT.encode())[:-20], "table.csv.gz")


def test_file_name_is_not_pattern_or_sql(read_text):
    read_text("other\n1\n", "it's1.csv")
    pd.testing.assert_frame_equal(read_text(CLEAN_TEXT, "it's[1].csv")[0], EXPECTED)


@pytest.mark.parametrize(("other", "expected"), [("7", "1.234"), ("7,5", "1.234"), ("7.5", 1.234)])
def test_ambiguous_number_in_semicolon_file_is_left_to_codecs(read_text, other, expected):
    table, _ = read_text(f"a;b\n1.234;{other}\n")
    assert table["a"].tolist() == [expected]
    assert table.attrs == {"separator": ";"}


def test_decimal_commas_do_not_split_fields(read_text):
    assert read_text("a;b\n1,5;2,5\n3,5;4,5\n")[0].to_dict("list") == {
        "a": ["1,5", "3,5"],
        "b": ["2,5", "4,5"],
    }


@pytest.mark.slow
@pytest.mark.parametrize(
    ("texts", "dtype"),
    [
        (["1", "-20"], "int64"),
        (["9007199254740993", "NA"], "Int64"),
        (["1", "2.5", "1e-07", ""], "float64"),
        (["1.234", "2.500"], "float64"),
        (["True", "False"], "bool"),
        (["950", "1.200"], "str"),
        (["01234", "12345"], "str"),
        (["+4912345", "+4954321"], "str"),
        (["12E3", "14E5"], "str"),
        (["1" * 20, "2" * 20], "str"),
        (["NA", "none"], "str"),
    ],
)
def test_only_plain_values_are_converted(read_text, texts, dtype):
    table, _ = read_text("value,other\n" + "".join(f"{text},x\n" for text in texts))
    assert table["value"].dtype == dtype


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("\ufeffsep=;\r\nzip;amount;date\r\n01234;1,50;01.02.2024\r\n99999;;03.02.2024\r\n", "utf-8"),
        (",price,count,rate,flag\n0,1.50,NA,5,True\n1,20.00,9007199254740993,0.25,False\n", "utf-8"),
        ('name\tnote\nJosé €\t"a\tb ""c""\nd"\nAnn\t\'=1+1\n', "cp1252"),
        ("a,b\n1,é\n", "utf-16"),
    ],
    ids=range(4),
)
def test_written_file_equals_file_that_was_read(read_text, tmp_path, text, encoding):
    table, file_format = read_text(text.encode(encoding), encoding=encoding)
    write_csv_table([table.iloc[:1], table.iloc[1:]], tmp_path / "copy.csv", file_format)
    assert (tmp_path / "copy.csv").read_bytes() == text.encode(encoding)


@pytest.mark.parametrize("extension", ["gz", "bz2", "xz", "zip"])
def test_compressed_files_are_compatible_with_pandas(tmp_path, extension):
    path = tmp_path / f"table.csv.{extension}"
    EXPECTED.to_csv(path, index=False)
    table, file_format = convert_columns(read_csv_table(path, "child"), {})
    path.unlink()
    write_csv_table([table], path, file_format)
    pd.testing.assert_frame_equal(pd.read_csv(path), EXPECTED)


def test_formulas_are_escaped_and_signed_values_are_not(tmp_path):
    formulas = ["=1+1", "@SUM(A1)", "+A1", "-2+3+cmd|' /C calc'!A0", "-SUM(1)", "- item", "'=quoted", "-1+A1"]
    values = [
        "-5",
        "-1.5e+07",
        "-1.234,50 €",
        "-$5.00",
        "+1 (555) 010-9999 x12",
        "-4h 21m",
        "-",
        "'tis",
        "a=b",
    ]
    table = pd.DataFrame({"=text": formulas + values})
    path = tmp_path / "table.csv"

    write_csv_table([table], path, CsvFormat())

    assert pd.read_csv(path)["'=text"].tolist() == ["'" + text for text in formulas] + values
    pd.testing.assert_frame_equal(read_csv_table(path, "child").texts, table)


@pytest.mark.slow
@settings(derandomize=True, max_examples=20, deadline=None)
@given(st.lists(st.text("'=+-@ 1a(", max_size=5), min_size=20))
def test_unescape_inverts_escape(texts):
    assert unescape_formulas(escape_formulas(pd.Series(texts, dtype="str"))).tolist() == texts
