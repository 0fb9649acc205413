from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from pandas.testing import assert_frame_equal, assert_series_equal
from scipy.stats import median_abs_deviation
from sklearn.exceptions import NotFittedError

from tabdit import TabDiTSynthesizer
from tests import observed_cells
from tests._rules import cases
from tests.observed_cells import find_violated_rules, mask_cells

KEY = "client_id"


def compute_spread(values):
    return median_abs_deviation(values, scale="normal")


@pytest.fixture
def rows(bank_tables):
    return bank_tables[0].groupby(KEY).head(8).head(40)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["sample", "median", "mean"])
def test_observed_values_dtypes_index_order_and_input_are_preserved(method, tiny_preset):
    child, synthesizer = observed_cells.fit_every_dtype(tiny_preset)
    incomplete = mask_cells(child, 0.3).assign(extra=np.nan).sample(frac=1, random_state=0)
    incomplete.index = pd.Index(list("xyz") * 16, name="any")
    original = incomplete.copy()

    imputed = synthesizer.impute(incomplete, method=method)

    assert_frame_equal(incomplete, original, check_exact=True)
    assert imputed.isna().any().to_dict() == {name: name == "extra" for name in incomplete}
    for name, is_observed in incomplete.notna().items():
        assert_series_equal(imputed[name][is_observed], incomplete[name][is_observed], check_exact=True)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["sample", "median", "mean"])
@pytest.mark.parametrize("make_case", cases.EXACT_CASE_FACTORIES)
def test_imputed_values_satisfy_rules(make_case, method, tiny_preset):
    case, synthesizer = observed_cells.fit_rule_case(make_case, tiny_preset)

    imputed = synthesizer.impute(mask_cells(case.child, 0.25), case.parent, method=method)

    assert find_violated_rules(case, imputed) == []
    assert imputed.drop(columns="manager", errors="ignore").notna().all(axis=None)


@pytest.mark.slow
def test_surrogate_is_imputed_only_where_a_rule_requires_a_value(tiny_preset):
    case, synthesizer = observed_cells.fit_rule_case(cases.make_shops_case, tiny_preset)
    incomplete = mask_cells(case.child, 0.5, ["manager"])
    is_required = incomplete["manager"].isna() & (incomplete["open"] == 1)

    managers = synthesizer.impute(incomplete, case.parent)["manager"]

    assert managers.notna().equals(incomplete["open"] == 1)
    assert not managers[is_required].isin(case.child["manager"]).any()
    assert_series_equal(managers[~is_required], incomplete["manager"][~is_required])


def test_only_selected_columns_are_imputed_and_rules_span_the_others(fitted_synthesizer, bank_tables, rows):
    is_masked = rows.groupby(KEY).cumcount() == 3
    incomplete = rows.assign(amount=rows["amount"].mask(is_masked), balance=rows["balance"].mask(is_masked))

    # The next row's balance and amount determine both values.
    for name in ("amount", "balance"):
        assert_frame_equal(
            fitted_synthesizer.impute(incomplete, bank_tables[1], columns=name),
            incomplete.assign(**{name: rows[name]}),
        )
    assert_frame_equal(fitted_synthesizer.impute(incomplete, bank_tables[1], columns=[]), incomplete)


def test_value_required_missing_by_rule_stays_missing(fitted_synthesizer, bank_tables, rows):
    imputed = fitted_synthesizer.impute(rows.assign(payee=np.nan), bank_tables[1])
    assert imputed["payee"].isna().equals(rows["kind"] == "salary")


def test_imputation_uses_both_directions_in_series_longer_than_training(tiny_preset):
    expected_rows = observed_cells.make_sales(20, 50, seed=1)
    expected_rows = expected_rows.assign(
        sales=expected_rows["sales"] - 20 * expected_rows["promo"], promo=False
    )
    incomplete = mask_cells(expected_rows, 0.3, ["sales"])
    is_first = expected_rows.groupby("id").cumcount() < 2
    incomplete.loc[is_first, "sales"] = np.nan

    errors = (
        observed_cells.fit_sales(tiny_preset).impute(incomplete, method="median")["sales"]
        - expected_rows["sales"]
    ).abs()

    # The noise floor is 1.6, and predicting the mean of all shops gives 12.
    assert errors[incomplete["sales"].isna()].mean() < 7
    assert errors[is_first].mean() < 7


@pytest.mark.slow
def test_sample_preserves_spread_and_median_is_centered(tiny_preset):
    synthesizer = observed_cells.fit_people(tiny_preset)
    expected_rows = observed_cells.make_people(1000, seed=1)
    incomplete = expected_rows.assign(height=np.nan, weight=np.nan)

    sampled = synthesizer.impute(incomplete)
    median = synthesizer.impute(incomplete, method="median")

    assert sampled.groupby("tall")["height"].agg(compute_spread).tolist() == pytest.approx([3, 3], abs=1.5)
    # The cells of a row are sampled jointly. Sampled independently, the spread would be 4.7.
    assert compute_spread(sampled["height"] - sampled["weight"]) < 3.7
    assert median.groupby("tall")["height"].agg(["min", "max"]).to_numpy() == pytest.approx(
        np.array([[165, 165], [185, 185]]), abs=2
    )
    assert (
        synthesizer.impute(expected_rows.assign(tall=None), method="median")["tall"] == expected_rows["tall"]
    ).mean() > 0.97


@pytest.mark.slow
def test_draw_depends_only_on_seed_and_key(fitted_synthesizer, bank_tables, rows):
    incomplete = mask_cells(rows, 0.5, ["amount", "balance"])
    imputed = fitted_synthesizer.impute(incomplete, bank_tables[1], random_state=1)

    assert_frame_equal(
        fitted_synthesizer.impute(incomplete[8:], bank_tables[1][::-1], random_state=1), imputed[8:]
    )
    assert_frame_equal(
        fitted_synthesizer.impute(incomplete[::-1], bank_tables[1], random_state=1), imputed[::-1]
    )
    assert not fitted_synthesizer.impute(incomplete, bank_tables[1], random_state=2).equals(imputed)


@pytest.mark.slow
def test_constant_columns_copy_rare_and_unseen_values(tiny_preset):
    child, synthesizer = observed_cells.fit_visits(tiny_preset)
    expected_rows = child[:24].assign(
        plan="new", height=1.23456, drug=child["drug"][:24].replace("a", "unseen")
    )
    incomplete = expected_rows.copy()
    incomplete.loc[incomplete.index % 4 == 0, ["town", "plan", "height"]] = np.nan

    assert_frame_equal(synthesizer.impute(incomplete), expected_rows, check_exact=True)


@pytest.mark.slow
def test_unseen_category_does_not_degrade_other_columns(tiny_preset):
    expected_rows = observed_cells.make_people(200, seed=1)
    incomplete = expected_rows.assign(tall="unsure", weight=np.nan)

    imputed = observed_cells.fit_people(tiny_preset).impute(incomplete, method="median")

    assert set(imputed["tall"]) == {"unsure"}
    assert (imputed["weight"] - expected_rows["weight"]).abs().mean() < 3


@pytest.mark.parametrize("method", ["sample", "median", "mean"])
def test_identifiers_and_placeholder_are_never_imputed(method, tiny_preset):
    child, synthesizer = observed_cells.fit_visits(tiny_preset)

    imputed = synthesizer.impute(child.assign(drug=None), method=method)

    assert "(other)" in set(synthesizer.sample(20)["drug"])
    assert set(imputed["drug"]) <= {"a", "b"}
    assert imputed["note"].equals(child["note"])
    with pytest.raises(ValueError, match="'note', which holds identifiers"):
        synthesizer.impute(child, columns=["note"])


def test_null_markers_are_imputed_and_unparsed_text_is_preserved(tiny_preset):
    child, synthesizer = observed_cells.fit_visits(tiny_preset)
    fees = ["n/a", "", None, "<$5", *child["fee"][4:16]]

    imputed = synthesizer.impute(child[:16].assign(fee=fees))["fee"]

    assert imputed[:3].str.fullmatch(r"\$[\d,]+\.\d\d").all()
    assert imputed[3:].tolist() == fees[3:]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "convert"),
    [
        ("day", lambda days: days.astype(str)),
        ("day", lambda days: days.dt.date),
        ("day", lambda days: days.dt.tz_localize("Asia/Tokyo")),
        ("fee", lambda fees: pd.to_numeric(fees.str.replace("[$,]", "", regex=True))),
        ("due", lambda dates: dates.astype(float)),
        ("due", lambda dates: pd.to_datetime(dates.astype(str))),
        ("holiday", lambda codes: codes.astype("category")),
    ],
)
def test_imputed_values_match_current_column_type(name, convert, tiny_preset):
    child, synthesizer = observed_cells.fit_visits(tiny_preset)
    incomplete = mask_cells(child[:40].assign(**{name: convert(child[name])}), 0.3, [name])

    imputed = synthesizer.impute(incomplete)[name]

    assert_series_equal(
        imputed,
        convert(synthesizer.impute(mask_cells(child[:40].astype({"due": object}), 0.3, [name]))[name]),
    )


@pytest.mark.parametrize("index", [KEY, "date", [KEY, "date"]])
def test_key_and_time_may_be_index_levels(index, fitted_synthesizer, bank_tables, rows):
    incomplete = mask_cells(rows, 0.3, ["amount"])
    assert_frame_equal(
        fitted_synthesizer.impute(incomplete.set_index(index), bank_tables[1]), rows.set_index(index)
    )


def test_polars_empty_and_complete_tables_are_accepted(fitted_synthesizer, bank_tables, rows):
    assert_frame_equal(
        fitted_synthesizer.impute(
            pl.from_pandas(mask_cells(rows, 0.3, ["amount"])), pl.from_pandas(bank_tables[1])
        ),
        rows.reset_index(drop=True),
    )
    for table in (rows, rows[:0]):
        assert_frame_equal(fitted_synthesizer.impute(table, bank_tables[1]), table)


@pytest.mark.parametrize(
    ("make_arguments", "message"),
    [
        (lambda _: {"parent": None}, "fitted with a parent table"),
        (lambda _: {"method": "mode"}, "'median' or 'mean', not 'mode'"),
        (lambda _: {"columns": ["amout"]}, "Did you mean 'amount'"),
        (lambda _: {"columns": ["age"]}, "'age', which belongs to the parent rows.*single table"),
        (lambda rows: {"child": rows.drop(columns="kind")}, "'child' lacks 1 column.*'kind'"),
        (lambda rows: {"child": rows.rename(columns={"kind": " Kind"})}, "Did you mean ' Kind'"),
        (lambda rows: {"child": rows.assign(client_id=999)}, "not in table 'parent', such as client_id=999"),
        (lambda rows: {"child": rows.assign(amount="much")}, "'amount' of table 'child'.*'much'"),
        (lambda rows: {"child": rows.assign(date="01/06/2024")}, "'date'.*the day or the month"),
    ],
)
def test_invalid_input_raises_with_cause(make_arguments, message, fitted_synthesizer, bank_tables, rows):
    with pytest.raises(ValueError, match=message):
        fitted_synthesizer.impute(**{"child": rows, "parent": bank_tables[1]} | make_arguments(rows))


def test_conditioning_requires_fitted_imputer(tiny_preset):
    table = observed_cells.make_sales(10, 5, seed=0)
    synthesizer = TabDiTSynthesizer(replace(tiny_preset, foresight=False))
    calls = [
        lambda: synthesizer.impute(table),
        lambda: synthesizer.forecast(table, horizon=1),
        lambda: synthesizer.sample(1, where={"promo": True}),
    ]
    for call in calls:
        with pytest.raises(NotFittedError):
            call()
    synthesizer.fit(table, key="id")
    for call in calls:
        with pytest.raises(ValueError, match="foresight=False"):
            call()
