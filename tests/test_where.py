import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from tests import observed_cells
from tests._rules import cases


@pytest.mark.slow
def test_conditions_of_every_dtype_round_trip_in_every_row(tiny_preset):
    child, syn = observed_cells.fit_every_dtype(tiny_preset)
    row = child.drop(columns="id")[:1]

    sample = syn.sample(2, length=1, where={name: values[0] for name, values in row.items()})

    assert_frame_equal(sample[row.columns], pd.concat([row] * 2, ignore_index=True), check_categorical=False)


@pytest.mark.slow
def test_other_columns_follow_the_condition_in_any_generation_order(tiny_preset):
    syn = observed_cells.fit_people(tiny_preset)

    # Without `where`, height averages 171 and 30% are tall.
    assert syn.sample(300, where={"tall": True})["height"].median() == pytest.approx(185, abs=3)
    assert syn.sample(300, where={"weight": 85})["height"].median() == pytest.approx(185, abs=3)
    assert syn.sample(300, where={"height": 185})["tall"].mean() > 0.85


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make_case", "where"),
    [
        (cases.make_invoices_case, {"total": 81.25}),
        (cases.make_invoices_case, {"net": 148.4, "country": "Z"}),
        (cases.make_stays_case, {"departure": pd.Timestamp("2023-06-16")}),
        (cases.make_shops_case, {"sales": 0}),
        (cases.make_shops_case, {"manager": None}),
        (cases.make_batting_case, {"homers": 158}),
        (cases.make_warehouse_case, {"way": "in", "units": 7}),
    ],
)
def test_conditional_samples_satisfy_the_rules(make_case, where, tiny_preset):
    case, syn = observed_cells.fit_rule_case(make_case, tiny_preset)

    sample = syn.sample(case.parent[:20], length=4, where=where) if case.key else syn.sample(80, where=where)

    assert len(sample) == 80
    assert observed_cells.find_violated_rules(case, sample) == []
    for name, value in where.items():
        assert (sample[name].isna() if value is None else sample[name] == value).all()


def test_conditions_override_rules_and_the_value_grid(fitted_synthesizer, bank_tables):
    where = {"kind": "salary", "payee": "cafe", "amount": 1e7 / 3}
    assert (
        fitted_synthesizer.sample(bank_tables[1][:1], length=2, where=where)[list(where)].to_dict("records")
        == [where] * 2
    )


@pytest.mark.slow
@pytest.mark.parametrize(("name", "value", "hint"), [("plan", "pluss", "plus"), ("town", "Thorp", "Leeds")])
def test_rare_or_unseen_value_is_preserved_with_a_warning(name, value, hint, tiny_preset):
    _, syn = observed_cells.fit_visits(tiny_preset)
    with pytest.warns(UserWarning, match=f"'{value}', which was rare or absent.*'{hint}'") as caught:
        sample = syn.sample(2, length=2, where={name: value})
    assert caught[0].filename == __file__
    assert sample[name].tolist() == [value] * 4


def test_values_are_converted_to_the_fitted_dtype_and_format(tiny_preset):
    child, syn = observed_cells.fit_visits(tiny_preset)

    sample = syn.sample(1, length=1, where={"holiday": 0, "height": 2, "fee": 1000, "due": "2024-01-20"})

    assert sample.dtypes.equals(child.dtypes)
    assert sample.loc[0, ["holiday", "height", "fee", "due"]].tolist() == ["0", 2.0, "$1,000.00", 20240120]


def test_where_combines_with_batches_start_and_empty_samples(fitted_synthesizer, bank_tables):
    parents = bank_tables[1][:3]
    options = {"length": 2, "start": "2030-01-01", "where": {"kind": "rent"}}

    sample = fitted_synthesizer.sample(parents, **options)

    assert sample["date"][::2].tolist() == [pd.Timestamp("2030-01-01")] * 3
    assert_frame_equal(pd.concat(fitted_synthesizer.sample_batches(parents, batch_rows=2, **options)), sample)
    assert_frame_equal(fitted_synthesizer.sample(0, **options), sample[:0])
    assert_frame_equal(
        fitted_synthesizer.sample(parents, length=2, where={}), fitted_synthesizer.sample(parents, length=2)
    )


@pytest.mark.parametrize(
    ("where", "error", "message"),
    [
        ("kind == 'rent'", TypeError, "where must be a dict"),
        ({"kind": [["rent"], "card"]}, TypeError, "a list of values or a pandas.Interval for column 'kind'"),
        ({"kind": []}, ValueError, "empty list for column 'kind'"),
        ({"kind": ["rnt", "x"]}, ValueError, "'rnt' for column 'kind'.*Did you mean 'rent'"),
        ({"kind": pd.Interval(0, 1)}, ValueError, "'kind' the interval .* cannot be compared"),
        ({"amount": pd.Interval(0.001, 0.009)}, ValueError, "'amount' the interval .* contains no value"),
        ({"amount": lambda amount: amount > 0}, TypeError, "pandas.Interval for column 'amount'"),
        ({"knd": "rent"}, ValueError, "Did you mean 'kind'"),
        ({"date": "2024-05-01"}, ValueError, "time column 'date'. Pass start="),
        ({"age": 30}, ValueError, "'age', which belongs to the parent rows"),
        ({"client_id": 1}, ValueError, "'client_id', which belongs to the parent rows"),
        ({"amount": "much"}, ValueError, "'amount'.*held numbers in training, but now holds 'much'"),
    ],
)
def test_invalid_where_raises_and_names_the_cause(where, error, message, fitted_synthesizer):
    with pytest.raises(error, match=message):
        fitted_synthesizer.sample(1, where=where)
