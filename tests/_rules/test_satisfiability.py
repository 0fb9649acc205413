"""For any earlier cells within their bounds, the rules leave the next column a valid value."""

import numpy as np
import pandas as pd
import pytest

from tabdit._program.cells import MAX_ABS_CELL, MISSING, UNKNOWN, RowContext, is_finite
from tabdit._program.expressions import Cell, ConvertTimeGrid, Lookup, Product, Sum
from tabdit._program.time_grid import MICROSECONDS_PER_DAY, MICROSECONDS_PER_HOUR, TimeGrid
from tabdit._rules.algebra import solve_for_column
from tests._rules.cases import EXACT_CASE_FACTORIES, Case, make_key_table

SERIES_COUNT = 2000


def sample_within_bounds(case, requested_rules="auto", length=6):
    """Clip random real cells to the rules. Return the rules and each position's context."""
    rng = np.random.default_rng(0)
    schema, data = case.infer_schema_and_encode()
    (rules, column_order), _ = case.find_rules(requested_rules)
    parents = data.parents[rng.integers(len(data.parents), size=SERIES_COUNT)]
    previous = np.full((SERIES_COUNT, len(column_order)), UNKNOWN)
    latest = previous
    is_active = np.ones(SERIES_COUNT, bool)
    contexts = []
    for _ in range(length):
        context = RowContext(np.full_like(previous, UNKNOWN), previous, latest, parents)
        for column in column_order:
            real_cells = data.cells[:, column]
            column_rules = [rule for rule in rules if rule.column == column and rule.is_exact]
            low, high = intersect_bounds(column_rules, context)
            if column == schema.child.time_column:
                is_active = is_active & (low <= high)
            is_missing = rng.choice(real_cells, SERIES_COUNT) == MISSING
            for rule in column_rules:
                if rule.required_presence:
                    presence = rule.required_presence.evaluate(context)
                    is_missing = np.where(is_finite(presence), presence == 0, is_missing)
            values = rng.choice(real_cells[is_finite(real_cells)], SERIES_COUNT).clip(low, high)
            context.row[:, column] = np.where(is_missing, MISSING, values)
        contexts.append(context.select_rows(is_active))
        previous = context.row
        latest = np.where(is_finite(context.row), context.row, latest)
    return rules, contexts


def intersect_bounds(rules, context):
    lows = [rule.low.evaluate(context) for rule in rules if rule.low]
    highs = [rule.high.evaluate(context) for rule in rules if rule.high]
    lows = np.array([np.full(SERIES_COUNT, -MAX_ABS_CELL), *lows])
    highs = np.array([np.full(SERIES_COUNT, MAX_ABS_CELL), *highs])
    return lows.max(axis=0), np.where(is_finite(highs), highs, MAX_ABS_CELL).min(axis=0)


def find_violated_rules(rules, contexts):
    exact_rules = [rule for rule in rules if rule.is_exact]
    return {rule for rule in exact_rules for context in contexts if not rule.is_satisfied(context).all()}


@pytest.mark.slow
@pytest.mark.parametrize("make_case", EXACT_CASE_FACTORIES)
def test_planted_rules_are_satisfiable(make_case):
    assert find_violated_rules(*sample_within_bounds(make_case())) == set()


def make_interdependent_case(seed):
    """Each column is derived from random earlier ones, and then the columns are shuffled."""
    rng = np.random.default_rng(seed)
    rows = make_key_table(60, 8)
    row_count = len(rows)
    kind = pd.Series(rng.choice(list("pqr"), row_count))
    parent = pd.DataFrame({"id": range(60), "cap": rng.integers(20, 100, 60)})
    columns = [pd.Series(rng.integers(0, 100, row_count)) for _ in range(2)]
    derivations = [
        lambda a, b: a + b,
        lambda a, b: a - b,
        lambda a, b: (a * rng.random(row_count)).round(1),
        lambda a, b: a + rng.integers(0, 30, row_count),
        lambda a, b: (a + (b - a) * rng.random(row_count)).round(),
        lambda a, b: np.minimum(a, b) - rng.integers(0, 5, row_count),
        lambda a, b: a.where(kind != rng.choice(list("pqr")), 0),
        lambda a, b: (a + rng.integers(0, 9, row_count)).where(rng.random(row_count) < 0.7),
        lambda a, b: b.where(kind != rng.choice(list("pqr"))),
        lambda a, b: a.groupby(rows.id).cumsum(),
        lambda a, b: a.groupby(rows.id).cummax(),
        lambda a, b: a.groupby(rows.id).transform("max"),
        lambda a, b: a.where(kind == "p", -a).groupby(rows.id).cumsum(),
        lambda a, b: np.minimum(a, parent.cap[rows.id].to_numpy()),
        lambda a, b: kind.map(dict(zip("pqr", rng.integers(0, 60, 3), strict=True))),
    ]
    for derive_column in rng.choice(derivations, 6):
        columns.append(
            derive_column(*(columns[index] for index in rng.choice(len(columns), 2, replace=False)))
        )
    for index in rng.permutation(len(columns)):
        rows[f"c{index}"] = columns[index]
    return Case(rows.assign(kind=kind).dropna(axis=1, how="all"), parent)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(30))
def test_interdependent_rules_are_satisfiable(seed):
    rules, contexts = sample_within_bounds(make_interdependent_case(seed))
    assert rules
    assert find_violated_rules(rules, contexts) == set()


def test_bound_on_a_sum_propagates_to_its_last_addend():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"a": rng.integers(0, 100, 500), "b": rng.integers(0, 100, 500)})
    rows = rows.assign(total=rows.a + rows.b, budget=rows.a + rows.b + rng.integers(0, 50, 500))
    _, [context] = sample_within_bounds(
        Case(rows[["budget", "a", "b", "total"]]), ["total = a + b", "total <= budget"], length=1
    )
    budget, a, b, total = context.row.T
    assert (total == a + b).all()
    assert (total <= budget).all()


def test_a_sum_stays_within_its_dtype():
    rng = np.random.default_rng(0)
    a = rng.integers(0, 256, 500)
    b = rng.integers(0, 256 - a)
    _, [context] = sample_within_bounds(
        Case(pd.DataFrame({"a": a, "b": b, "total": a + b}, dtype="uint8")), length=1
    )
    assert context.row[:, 2].max() == 255


HOUR_GRID = TimeGrid("us", MICROSECONDS_PER_HOUR)
DAY_GRID = TimeGrid("us", MICROSECONDS_PER_DAY)
MONTH_GRID = TimeGrid("month", day_of_month=31)
SOLVED_CELL = Cell(0)
OTHER_CELL = Cell(1)


@pytest.mark.parametrize("is_lower_bound", [True, False])
@pytest.mark.parametrize(
    "expression",
    [
        Sum(((3, SOLVED_CELL), (1, OTHER_CELL)), 2, 7),
        Sum(((-5, SOLVED_CELL), (2, OTHER_CELL)), -1, 2),
        Product(Lookup(OTHER_CELL, (0, 2), (-1, -1), 1), SOLVED_CELL),
        *(
            ConvertTimeGrid(SOLVED_CELL, source, target, round_up)
            for source, target in [
                (HOUR_GRID, DAY_GRID),
                (DAY_GRID, HOUR_GRID),
                (DAY_GRID, MONTH_GRID),
                (TimeGrid("business_day"), DAY_GRID),
            ]
            for round_up in (True, False)
        ),
    ],
)
def test_solve_for_column_preserves_the_inequality(expression, is_lower_bound):
    rows = np.stack(np.meshgrid(range(-70, 70), range(3), range(-30, 30)), axis=-1).reshape(-1, 3)
    context = RowContext(rows, rows, rows, rows)
    values = expression.evaluate(context)
    bound = rows[:, 2]
    rule = solve_for_column(expression, Cell(2), 0, is_lower_bound=is_lower_bound)
    np.testing.assert_array_equal(
        rule.is_satisfied(context), values >= bound if is_lower_bound else values <= bound
    )
