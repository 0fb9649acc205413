"""The names that `column_types` accepts."""

import pandas as pd
import pytest

from tabdit._codecs.type_names import resolve_type_names
from tests._codecs.round_trips import decode_cells, fit_column_codec, infer_stored_schema


@pytest.mark.parametrize(
    ("expected_type", "names"),
    [
        ("category", ["categorical", "Category", "BOOLEAN", "bool"]),
        ("time", ["datetime", "Date", "datetime64[ns]", "date_time"]),
        ("number", ["numeric", "numerical", "integer", " float ", "Int64"]),
        ("identifier", ["id", "PII"]),
        ("text", ["Text", "free text", "string"]),
        ("duration", ["timedelta"]),
        ("day_first", ["dayfirst", "Day-First"]),
    ],
)
def test_usual_names_resolve_to_registered_type(expected_type, names):
    assert resolve_type_names(dict(enumerate(names))) == dict.fromkeys(range(len(names)), expected_type)


def test_schema_inference_accepts_usual_names():
    table = pd.DataFrame({"size": [1, 2] * 10, "code": ["007", "012"] * 10, "city": ["Rome", "Oslo"] * 10})
    column_types = {"size": "Categorical", "code": "integer", "city": "PII"}

    schema, _ = infer_stored_schema(table, key=None, column_types=column_types)

    assert [metadata.kind for metadata in schema.child.metadata] == ["category", "number", "identifier"]


@pytest.mark.parametrize(("name", "suggestion"), [("catagorical", "categorical"), (float, "float")])
def test_unknown_type_gets_suggestion(name, suggestion):
    with pytest.raises(ValueError, match=rf"column 'x' the unknown type .*Did you mean '{suggestion}'\?"):
        resolve_type_names({"x": name})


@pytest.mark.parametrize(
    ("values", "expected_step"), [([1.234, 2.345, 1.999], 1), ([1.5, 2.25, 1.239], 0.001)]
)
def test_decimal_comma_applies_to_floats_only_if_all_fit(values, expected_step):
    codec = fit_column_codec(values, "decimal_comma")

    assert float(codec.metadata.step) == expected_step
    assert decode_cells(codec, codec.encode(pd.Series(values))).tolist() == values
