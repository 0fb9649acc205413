"""Discovery finds no rules between independent columns."""

import numpy as np
import pandas as pd
import pytest

from tests._rules.cases import Case, make_key_table, to_days


def make_random_column(rng, row_count):
    generators = [
        lambda: rng.normal(rng.uniform(0, 5), rng.uniform(0.5, 2), row_count).round(rng.integers(0, 3)),
        lambda: rng.poisson(rng.choice([0.1, 1, 4]), row_count),
        lambda: rng.integers(0, rng.choice([2, 5, 100]), row_count),
        lambda: rng.choice(list("abcd"), row_count, p=rng.dirichlet(np.ones(4))),
        lambda: rng.random(row_count) < rng.choice([0.03, 0.5]),
        lambda: rng.exponential(20, row_count).round(2) * (rng.random(row_count) < rng.random()),
        lambda: pd.Timestamp("2020-01-01") + to_days(rng.integers(0, 100, row_count) + rng.integers(0, 100)),
    ]
    column = pd.Series(generators[rng.integers(len(generators))]())
    return column.where(rng.random(row_count) > rng.random()) if rng.random() < 0.3 else column


def make_independent_table(rng, row_count, prefix="c"):
    return pd.DataFrame(
        {f"{prefix}{index}": make_random_column(rng, row_count) for index in range(rng.integers(2, 12))}
    )


@pytest.mark.slow
@pytest.mark.parametrize("row_count", [3, 8, 15, 30, 60, 200, 1000])
def test_independent_rows_have_no_rules(row_count):
    rule_texts = [
        Case(make_independent_table(np.random.default_rng([row_count, seed]), row_count)).find_rule_texts()
        for seed in range(15)
    ]
    assert set().union(*rule_texts) == set()


@pytest.mark.slow
@pytest.mark.parametrize(("entity_count", "length"), [(1, 300), (3, 100), (6, 40), (12, 5), (40, 20)])
def test_autocorrelated_series_have_no_rules(entity_count, length):
    """Rows that are clustered by entity or autocorrelated must not count as independent trials."""
    rule_texts = set()
    for seed in range(10):
        rng = np.random.default_rng([entity_count, seed])
        rows = make_key_table(entity_count, length)
        for index in range(3):
            noise = pd.Series(rng.normal(size=len(rows)))
            rows[f"level{index}"] = (rng.normal(index, 1, entity_count)[rows.id] + noise / 10).round(2)
            rows[f"walk{index}"] = pd.Series(rng.normal(size=len(rows))).groupby(rows.id).cumsum().round(1)
            first_states = rng.integers(0, 3, entity_count)[rows.id]
            # Steps of 1 and of 2 make every transition possible.
            state_steps = np.digitize(rng.random(len(rows)), [0.1, 0.05])
            rows[f"state{index}"] = (first_states + state_steps.cumsum()) % 3
        parent = make_independent_table(rng, entity_count, "p").assign(id=range(entity_count))
        rule_texts |= Case(rows, parent).find_rule_texts()
    assert rule_texts == set()
