"""A spec built on a subsample holds for all rows."""

import numpy as np
import pandas as pd

from tabdit import Config
from tests._schema.out_of_core.cases import make_visits, prepare_with_defaults


def test_rule_with_one_violation_is_not_exact(set_memory_limits):
    child = make_visits().assign(total=lambda rows: rows["price"].groupby(rows["id"]).cumsum())
    child["tax"] = np.random.default_rng(1).integers(0, 100, len(child))
    child["gross"] = child["price"] + child["tax"]
    child.loc[7777, "gross"] += 1
    set_memory_limits()

    texts = prepare_with_defaults(child)[1]["child"][1].rule_texts

    assert "total = previous total + price (opens at 0)" in texts
    assert "gross = price + tax (in 99.9% of rows)" in texts


def test_bounds_tokens_and_lengths_match_the_in_memory_spec(set_memory_limits):
    child = make_visits(2000, 5)
    child.loc[[5, 2005, 4005, 6005, 8005], "price"] = 50_000
    child.loc[[*range(100, 105), 7000], "price"] = 900_000
    child.loc[[15, 2015, 4015, 6015, 8015], ["shop", "price"]] = ["rare", np.nan]
    child.loc[[29, 2029, 4029, 6029, 8029], "date"] += pd.Timedelta(days=40)
    child = child.drop(index=[39, 2039, 4039, 6039, 8039])
    parent = pd.DataFrame({"id": range(2100), "age": [120, *[40, 50] * 209, 40] * 5})
    parent["town"] = np.where(parent["age"] == 120, "Tiny", "Large")
    _, in_memory = prepare_with_defaults(child, parent, rules=None)
    set_memory_limits()

    _, out_of_core = prepare_with_defaults(child, parent, rules=None)

    for name in ("parent", "child"):
        _, spec = out_of_core[name]
        _, expected = in_memory[name]
        assert spec.program == expected.program
        assert spec.length_classes == expected.length_classes
        for field, other in zip(spec.fields, expected.fields, strict=True):
            assert (field.vocabulary.low, field.vocabulary.high) == (
                other.vocabulary.low,
                other.vocabulary.high,
            )
    assert [step.privacy_bounds for step in spec.program.steps if step.column == 2] == [(100, 50_000)]
    assert spec.length_classes.min_lengths[1] == 4
    assert [vocabulary.exact_values for vocabulary in spec.parent_vocabularies] == [
        (4, 5, 12),
        (0, 1),
    ]  # ages in tens


def test_padding_preset_has_one_length_class(set_memory_limits):
    child = make_visits()
    child = child[child.groupby("id").cumcount() <= child["id"] % 10]
    set_memory_limits()

    lengths = prepare_with_defaults(child, rules=None, preset=Config(lengths="padding"))[1]["child"][
        1
    ].length_classes

    assert (lengths.min_lengths, lengths.max_lengths, lengths.series_counts) == ((1,), (10,), (1000,))


def test_tokens_cover_the_values_within_the_bounds(set_memory_limits):
    child = make_visits().assign(price=np.random.default_rng(0).lognormal(6, 2, 10_000).round())
    set_memory_limits()
    data, spec = prepare_with_defaults(child)[1]["child"]
    price = next(step for step in spec.program.steps if step.column == 2)
    vocabulary = spec.fields[price.encodings[0].field].vocabulary
    cells = data.cells[:, 2]
    cells = cells[(cells >= vocabulary.low) & (cells <= vocabulary.high)]

    tokens = vocabulary.to_tokens(cells)

    offsets = cells - vocabulary.token_starts[tokens]
    assert ((offsets >= 0) & (offsets < vocabulary.token_widths[tokens])).mean() > 0.999


def test_standardization_is_detected_from_partial_series(set_memory_limits):
    child = make_visits(10, 1000)
    by_series = child.groupby("id")["price"]
    child["price"] = (child["price"] - by_series.transform("mean")) / by_series.transform("std")
    set_memory_limits()

    assert "price is standardised within a series" in prepare_with_defaults(child)[1]["child"][1].rule_texts
    child.loc[child["id"] == 7, "price"] *= 1.1
    assert not prepare_with_defaults(child)[1]["child"][1].scalings
