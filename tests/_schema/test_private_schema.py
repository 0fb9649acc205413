import pickle
import re
import uuid

import msgspec
import numpy as np
import pandas as pd
import pytest

from tabdit._decoding.tables import decode_child_table
from tabdit._encoding.parents import encode_parents, generate_entities
from tabdit._program.cells import MISSING, UNKNOWN
from tests._codecs.round_trips import decode_cells, fit_column_codec, infer_stored_schema, round_trip_table

FIRST_NAMES = ["Ann", "Bob", "Chloé", "Dev", "Eve"]
LAST_NAMES = ["Miller", "Okafor", "Tanaka", "O'Neil", "Novak"]
NAMES = [f"{first} {last}{suffix}" for first in FIRST_NAMES for last in LAST_NAMES for suffix in ("", "son")]
ENTITY_INDICES = np.repeat(np.arange(50), 4)


def make_rng(seed=0):
    return np.random.default_rng(seed)


def serialize_schema(schema):
    return msgspec.json.encode(schema) + pickle.dumps(schema)


def test_values_of_one_entity_are_not_stored_regardless_of_row_count():
    entity_indices = np.append(ENTITY_INDICES, np.full(500, 50))
    is_canary = entity_indices == 50
    child = pd.DataFrame(
        {
            "id": [f"{uuid.uuid5(uuid.NAMESPACE_OID, str(entity)).hex[:10]}" for entity in entity_indices],
            "text": np.where(is_canary, "CANARY", "plain"),
            "listed": pd.Categorical(np.where(is_canary, "CANARY", "a"), ["UNUSED", "CANARY", "a"], True),
            "amount": np.where(is_canary, 987_654_321, 0),
            "price": np.where(is_canary, "$987,654,321.00", "$1.00"),
            "code": pd.Categorical(np.where(is_canary, 987_654_321, 4)),
        }
    )
    schema, _ = infer_stored_schema(child)
    decoded = round_trip_table(child)

    for secret in (*child["id"].unique(), "CANARY", "UNUSED", "987654321", "987,654"):
        assert secret.encode() not in serialize_schema(schema)
    assert decoded["listed"].dtype == pd.CategoricalDtype(["a", "(other)"], ordered=True)
    assert decoded.loc[is_canary, ["text", "listed", "code"]].drop_duplicates().values.tolist() == [
        ["(other)", "(other)", -1]
    ]


def test_unseen_categories_are_the_placeholder_or_else_unknown():
    later = pd.Series(["a", "new", None])
    assert fit_column_codec(["a"] * 5 + ["b"], min_entities=5).encode(later).tolist() == [0, 1, MISSING]
    assert fit_column_codec(["0", "a"]).encode(pd.Series([0.0, 0.0])).tolist() == [0, 0]
    assert fit_column_codec(["a"] * 5, min_entities=5).encode(later).tolist() == [0, UNKNOWN, MISSING]


@pytest.mark.parametrize(
    ("values", "placeholder"),
    [
        (["(other)"] * 5 + ["b"], "((other))"),
        ([-1] * 5 + [3], -2),
        (np.array([7] * 5 + [3], "uint8"), 255),
        ([False] * 5 + [True], False),
    ],
)
def test_the_placeholder_has_the_columns_type(values, placeholder):
    column = fit_column_codec(values, "category", min_entities=5)
    decoded = decode_cells(column, column.encode(pd.Series(values)))
    assert decoded.dtype == pd.Series(values).dtype
    assert decoded.tolist() == [*values[:5], placeholder]


def test_rare_categories_of_a_type_without_a_placeholder_are_missing():
    bins = pd.Series(pd.cut([1] * 5 + [9], [0, 5, 10]))
    column = fit_column_codec(bins, min_entities=5)
    decoded = decode_cells(column, column.encode(bins))
    assert decoded.isna().tolist() == [False] * 5 + [True]
    assert decoded.cat.categories.tolist() == [pd.Interval(0, 5)]


@pytest.mark.parametrize(
    ("values", "pattern"),
    [
        (NAMES, r"[A-Z][a-z]+ [A-Z][a-z]+"),
        ([f"{name.replace(' ', '.')}@corp.test" for name in NAMES], r"[a-z.]+@example\.(com|org|net)"),
        (
            [str(uuid.UUID(bytes=make_rng(seed).bytes(16))) for seed in range(50)],
            r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}",
        ),
        (
            [f"+49 {n // 10**7} {n % 10**7:07}" for n in make_rng().integers(10**9, 10**10, 50)],
            r"\+49 \d{3} \d{7}",
        ),
        ([f"{n:09}" for n in make_rng().integers(0, 10**9, 50)], r"\d{9}"),
        ([f"INV-{n:05}" for n in range(50)], r"INV-\d{5}"),
        ([make_rng(seed).bytes(8).hex() for seed in range(50)], r"[0-9a-f]{16}"),
        ([f"Spoke with {name} about the late invoice" for name in NAMES], r"[A-Z][a-z]+( [a-z]+){7}"),
        ([f"{n:05}" for n in make_rng().choice(10**5, 50, replace=False)], r"\d{5}"),
        ([f"10.0.{n}.{n * 3}" for n in range(50)], r"2[45]\d(\.\d{1,3}){3}"),
        (np.arange(50) + 10**9, r"101\d{7}"),
        (np.arange(1, 51), r"1\d\d"),
        (make_rng().permutation(50) + 70_000.0, r"701\d\d\.0"),
        (make_rng().integers(4 * 10**15, 5 * 10**15, 50), r"4\d{15}"),
    ],
)
def test_surrogates_are_unique_and_match_the_format(values, pattern):
    real = pd.DataFrame({"x": values})
    schema, encoded = infer_stored_schema(real, key=None)
    decoded = round_trip_table(real, key=None)["x"]

    assert not encoded.cells.any()
    assert decoded.dtype == real["x"].dtype
    assert len({*decoded, *values}) == 100
    assert all(re.fullmatch(pattern, str(value)) for value in decoded)
    assert not any(str(value).encode() in serialize_schema(schema) for value in values if len(str(value)) > 4)


@pytest.mark.parametrize("entities", [5, 50])
def test_constant_name_gets_one_surrogate_per_entity(entities):
    entity_indices = ENTITY_INDICES[entities > ENTITY_INDICES].repeat(10)
    decoded = round_trip_table(
        pd.DataFrame({"id": entity_indices, "client": np.array(NAMES)[entity_indices]})
    )
    assert (decoded.groupby("id")["client"].nunique() == 1).all()
    assert decoded["client"].nunique() == entities
    assert not decoded["client"].isin(NAMES).any()


@pytest.mark.parametrize(
    "values",
    [
        ["s1", "s2", "s3"],
        ["DE8937040044", "DE0210070000", "DE7512345678"],
        [4155550123, 7185550177, 9175550101],
    ],
)
def test_identifiers_of_few_entities_get_surrogates(values):
    child = pd.DataFrame({"id": np.repeat(["s1", "s2", "s3"], 100), "x": np.repeat(values, 100)})
    schema, encoded = infer_stored_schema(child)
    decoded = decode_child_table(schema, generate_entities(schema, 3, 0), encoded.lengths, encoded.cells, 0)
    assert decoded["x"].nunique() == 3
    assert not decoded["x"].isin(values).any()


def test_row_ids_stay_unique_across_batches_and_keep_missing_values():
    child = pd.DataFrame(
        {"id": ENTITY_INDICES, "row": pd.Series(np.arange(200), dtype="Int64").mask(ENTITY_INDICES == 3)}
    )
    schema, encoded = infer_stored_schema(child)
    parents = encode_parents(schema, child)
    first, second = (
        decode_child_table(schema, parents, encoded.lengths, encoded.cells, 0, first_row=n) for n in (0, 200)
    )
    assert first["row"].isna().equals(child["row"].isna())
    assert pd.concat([first, second, child])["row"].dropna().is_unique


def test_rows_of_an_order_share_its_surrogate():
    decoded = round_trip_table(
        pd.DataFrame({"id": ENTITY_INDICES, "order": [f"ORD-{n // 2:05}" for n in range(200)]})
    )
    assert decoded.groupby("order")["id"].agg(["size", "nunique"]).values.tolist() == [[2, 1]] * 100


def test_shared_addresses_get_recurring_surrogates():
    decoded = round_trip_table(
        pd.DataFrame({"agent": [f"agent{n % 10}@corp.test" for n in range(1000)]}), key=None
    )["agent"]
    assert decoded.str.contains("@example").all()
    assert 5 <= decoded.nunique() <= 20


def test_null_markers_among_identifiers_are_kept():
    decoded = round_trip_table(
        pd.DataFrame({"mail": ["", "ann@corp.test", "", "bob@corp.test"], "x": 1}), key=None
    )["mail"]
    assert decoded.str.contains("@example").tolist() == [False, True, False, True]
    assert decoded[0] == ""


def test_column_of_foreign_key_values_stores_no_key():
    keys = np.array([f"ACC-{n:04}" for n in range(50)])
    schema, _ = infer_stored_schema(
        pd.DataFrame({"id": keys[ENTITY_INDICES], "payee": keys[np.arange(200) % 7]})
    )
    assert not any(key.encode() in serialize_schema(schema) for key in keys)


@pytest.mark.parametrize(
    "values",
    [
        np.arange(1950, 2020),
        np.arange(20, 60),
        make_rng().integers(20_000, 900_000, 100),
        np.sort(make_rng().integers(1_600_000_000, 1_700_000_000, 100)),
        np.cumsum(make_rng().integers(1, 4, 300)),
        np.arange(100) * 5,
    ],
)
def test_quantities_that_never_repeat_are_not_identifiers(values):
    schema, _ = infer_stored_schema(pd.DataFrame({"id": 1, "x": values}), time=None)
    assert schema.child.metadata[0].kind == "number"


def test_thousands_of_repeated_values_are_categories():
    films = [f"m{n}" for n in make_rng().zipf(1.1, 50_000) % 9000]
    metadata = fit_column_codec(films, min_entities=5).metadata
    assert len(metadata.labels) == (pd.Series(films).value_counts() >= 5).sum() + 1 > 1000


def test_row_blocks_are_the_privacy_units_of_few_series():
    child = pd.DataFrame({"id": np.repeat([1, 2, 3], 1000), "state": "ok"})
    child.loc[:1999:50, "state"] = "recurring fault"
    child.loc[2000::50, "state"] = "fault of one sensor"
    child.loc[1501:1540, "state"] = "one incident"
    schema, encoded = infer_stored_schema(
        child, pd.DataFrame({"id": [1, 2, 3], "site": ["roof", "cellar", "roof"]})
    )

    assert schema.child.metadata[0].labels == ("ok", "recurring fault", "(other)")
    assert schema.parent.metadata[0].labels == ("(other)",)
    assert (pd.Series(encoded.entity_indices).groupby(encoded.privacy_units).nunique() == 1).all()
    assert 90 <= len(set(encoded.privacy_units)) <= 110


@pytest.mark.parametrize("others", [None, "x"])
def test_text_that_only_one_entitys_codes_share_is_not_stored(others):
    private_paths = [f"/home/zebulon/{n:03}" for n in range(100)]
    paths = [others and f"/{others * (n % 20 + 1)}/{n}" for n in range(200)]
    schema, _ = infer_stored_schema(
        pd.DataFrame({"id": [*ENTITY_INDICES, *[50] * 100], "path": paths + private_paths})
    )
    assert schema.child.metadata[0].kind == "identifier"
    assert b"zebulon" not in re.sub(rb'[",]', b"", serialize_schema(schema))


def test_integer_order_numbers_get_surrogates_that_change_with_time():
    rng = make_rng()
    orders = np.repeat(np.arange(200), rng.integers(1, 5, 200))
    numbers = rng.permutation(200)[orders] + 5000
    day = pd.Timestamp("2024-01-01") + pd.to_timedelta(orders, "D")
    decoded = round_trip_table(pd.DataFrame({"id": ENTITY_INDICES[orders], "day": day, "order": numbers}))
    assert not decoded["order"].isin(numbers).any()
    assert pd.factorize(decoded["order"])[0].tolist() == orders.tolist()


@pytest.mark.parametrize(("count", "kind"), [(5, "category"), (90, "identifier")])
def test_long_numbers_that_recur_are_codes(count, kind):
    rng = make_rng()
    cards = rng.choice(rng.integers(4 * 10**15, 5 * 10**15, count), 200)
    assert (
        infer_stored_schema(pd.DataFrame({"id": ENTITY_INDICES, "x": cards}))[0].child.metadata[0].kind
        == kind
    )


@pytest.mark.parametrize("repeats", [1, 3])
def test_random_walk_of_long_numbers_is_a_quantity(repeats):
    worth = (5 * 10**11 + make_rng().integers(-(10**9), 10**9, 300).cumsum()).repeat(repeats)
    assert infer_stored_schema(pd.DataFrame({"id": 1, "x": worth}))[0].child.metadata[0].kind == "number"


@pytest.mark.parametrize("text_format", ["{0}/{1}", "{1}h {0}m", "{0}.5 x {1}.25", "Sat Jan 07 19:{1} {0}"])
def test_unparsed_quantities_warn(text_format):
    child = pd.DataFrame(
        {"id": ENTITY_INDICES, "x": [text_format.format(100 + n, 10 + n % 50) for n in range(200)]}
    )
    with pytest.warns(
        UserWarning, match="Column 'x' of table 'child' seems to hold numbers.*split it"
    ) as record:
        infer_stored_schema(child)
    assert not any(value in str(warning.message) for warning in record for value in child["x"])


def test_numbers_with_low_support_warn():
    child = pd.DataFrame(
        {"id": ENTITY_INDICES, "of_four": np.where(ENTITY_INDICES < 4, 1.5, np.nan), "empty": np.nan}
    )
    with pytest.warns(
        UserWarning, match="Table 'child' has 1 column, such as 'of_four'.*min_entities=1.*every column"
    ):
        infer_stored_schema(child.assign(of_five=np.where(ENTITY_INDICES < 5, 1.5, np.nan)))
