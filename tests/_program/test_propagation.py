import itertools

import numpy as np
import pandas as pd
import pytest

from tabdit._data.encoded import EncodedTable
from tabdit._encoding.spec_builder import build_table_specs
from tabdit._privacy.policy import PrivacyPolicy
from tabdit._program.cells import MAX_ABS_CELL, MISSING, UNKNOWN, RowContext
from tabdit._program.executor import ColumnStep, Program
from tabdit._program.expressions import (
    Calendar,
    Cell,
    Coalesce,
    Constant,
    ConvertTimeGrid,
    Lookup,
    Product,
    Sum,
)
from tabdit._program.field_encodings import DeltaEncoding
from tabdit._program.propagation.constraint_group import ConstraintGroup
from tabdit._program.propagation.interval_evaluation import IntervalNode, evaluate_interval, make_cell_node
from tabdit._program.propagation.intervals import Interval, make_point_interval
from tabdit._program.propagation.propagator import ConstraintPropagator
from tabdit._program.rule import Rule
from tabdit._program.time_grid import MICROSECONDS_PER_DAY, MICROSECONDS_PER_HOUR, TimeGrid
from tests._program.random_imputation import count_violations, impute_randomly
from tests._rules import cases

_ = UNKNOWN  # an unobserved cell in the tables below
A = Cell(0)
B = Cell(1)


def make_step(
    column, *rules, cell_range=(-MAX_ABS_CELL, MAX_ABS_CELL), privacy_bounds=None, is_nullable=False
):
    return ColumnStep(
        column,
        rules,
        flag_fields=tuple(None if rule.is_exact else 0 for rule in rules),
        presence_field=0 if is_nullable else None,
        encodings=(DeltaEncoding(Constant(0), 0),),
        representable_range=cell_range,
        privacy_bounds=privacy_bounds,
    )


def make_equality(column, value, **options):
    return Rule("equal", column, value, value, **options)


def make_sum(*terms, constant=0):
    return Sum(tuple((1, term) for term in terms), constant)


def make_series(rows, parent=()):
    return EncodedTable(np.array(rows), np.array([len(rows)]), np.array([parent], int), np.arange(len(rows)))


def compute_domain(steps, rows, column, *, row=0, candidates=None, time=None, parent=(), is_imputing=True):
    """Return the domain of one cell of one series. All cells before it must be observed."""
    data = make_series(rows, parent)
    row_indices = np.array([row])
    candidates = {key: np.array(values) for key, values in (candidates or {}).items()}
    propagator = ConstraintPropagator(
        Program(steps, time), data.cells, data.lengths, data.parents, candidates, is_imputing=is_imputing
    )
    return propagator.compute_domain(column, data.get_context(row_indices), row_indices)


def get_bounds(domain):
    return domain.low.item(), domain.high.item()


def filter_allowed_values(domain, values):
    values = np.array(values)
    is_allowed = (domain.low <= values) & (values <= domain.high)
    if domain.is_allowed is not None:
        is_allowed &= domain.is_allowed[0]
    return set(values[is_allowed].tolist())


def enumerate_completions(steps, rows, column_values):
    """Return, by brute force, every assignment of the unobserved cells that satisfies all rules."""
    rows = np.array(rows)
    is_unobserved = rows == UNKNOWN
    unobserved_columns = np.nonzero(is_unobserved)[1]
    assignments = list(itertools.product(*(column_values[column] for column in unobserved_columns)))
    tables = np.tile(rows, (len(assignments), 1, 1))
    tables[:, is_unobserved] = assignments
    cells = np.concatenate(tables)
    lengths = np.full(len(tables), len(rows))
    context = EncodedTable(cells, lengths, np.zeros((len(tables), 0), int), cells).compute_context()
    is_satisfied = np.all([rule.is_satisfied(context) for step in steps for rule in step.rules], axis=0)
    return tables[is_satisfied.reshape(len(tables), -1).all(axis=1)]


OPENING_BALANCE = Coalesce(Cell(2, "previous"), Constant(0))
SIGNED_AMOUNT = Product(Lookup(A, (1,), (-1,), 1), B)
LEDGER = (
    make_step(0),
    make_step(1, cell_range=(1, 4)),
    make_step(2, make_equality(2, make_sum(OPENING_BALANCE, SIGNED_AMOUNT))),
)
KIND_CANDIDATES = {0: [0, 1, 2]}
SMALL_PROGRAMS = {
    "sum": (
        make_step(0, cell_range=(0, 4)),
        make_step(1, cell_range=(0, 4)),
        make_step(2, make_equality(2, make_sum(A, B))),
    ),
    "orders": (
        make_step(0, cell_range=(0, 4)),
        make_step(1, Rule("", 1, high=A), cell_range=(0, 4)),
        make_step(2, Rule("", 2, high=B)),
    ),
    "product": (
        make_step(0, cell_range=(0, 2)),
        make_step(1, cell_range=(1, 4)),
        make_step(2, make_equality(2, Product(A, B))),
    ),
    "lookups": (
        make_step(0),
        make_step(1, make_equality(1, Lookup(A, (0, 1, 2), (4, 1, 3)))),
        make_step(2, make_equality(2, Lookup(B, (1, 3, 4), (0, 1, 0)))),
    ),
    "trend": (
        make_step(0, cell_range=(0, 2)),
        make_step(1, Rule("", 1, low=Cell(1, "latest")), Rule("", 1, low=A), cell_range=(0, 4)),
        make_step(2, Rule("", 2, high=B), cell_range=(0, 4)),
    ),
    "total": (
        make_step(0, cell_range=(0, 1)),
        make_step(1, cell_range=(1, 4)),
        make_step(2, make_equality(2, make_sum(OPENING_BALANCE, A, B))),
    ),
    "ledger": LEDGER,
}


@pytest.mark.slow
@pytest.mark.parametrize("name", SMALL_PROGRAMS)
def test_domain_is_feasible_and_complete_if_contiguous(name):
    steps = SMALL_PROGRAMS[name]
    rng = np.random.default_rng(0)
    column_values = [range(3), [1, 3, 4], range(-8, 11)]
    for step in steps:
        low, high = step.representable_range
        if high < MAX_ABS_CELL:
            column_values[step.column] = range(low, high + 1)
    candidates_by_program = {
        "product": KIND_CANDIDATES,
        "ledger": KIND_CANDIDATES,
        "lookups": KIND_CANDIDATES | {1: [1, 3, 4]},
    }
    candidates = candidates_by_program.get(name, {})
    valid_tables = enumerate_completions(steps, np.full((2, 3), UNKNOWN), column_values)
    generation_order = np.arange(6).reshape(2, 3)
    for table in valid_tables[rng.choice(len(valid_tables), 30)]:
        row, column = rng.integers(2, size=2)
        is_masked = (rng.random((2, 3)) < 0.6) & (generation_order > generation_order[row, column])
        is_masked[row, column] = True
        is_masked[1, 2] = False
        rows = np.where(is_masked, UNKNOWN, table)
        feasible = set(enumerate_completions(steps, rows, column_values)[:, row, column].tolist())

        domain = compute_domain(steps, rows, column, row=row, candidates=candidates)

        allowed = filter_allowed_values(domain, column_values[column])
        assert set() < allowed <= feasible, rows
        is_contiguous = len(feasible) > max(feasible) - min(feasible)
        if column in candidates or is_contiguous:
            assert allowed == feasible, rows


DAY_GRID = TimeGrid("us", MICROSECONDS_PER_DAY)
HOUR_GRID = TimeGrid("us", MICROSECONDS_PER_HOUR)


def list_interval_cells(interval):
    cells = list(range(interval.low.item(), interval.high.item() + 1))
    return [*cells, MISSING] if interval.is_nullable.item() else cells


@pytest.mark.parametrize(
    "expression",
    [
        Sum(((3, A), (-2, B)), 1, 4),
        Product(A, B),
        Lookup(A, (MISSING, -3, 2, 3), (1, 5, -1, UNKNOWN), 0),
        Lookup(A, tuple(range(-40, 40)), tuple(key * 5 % 7 for key in range(80))),
        Coalesce(A, B),
        ConvertTimeGrid(A, HOUR_GRID, DAY_GRID),
        ConvertTimeGrid(A, HOUR_GRID, DAY_GRID, should_round_up=True),
        *(Calendar(A, DAY_GRID, part) for part in ("weekday", "day", "month")),
        Calendar(A, HOUR_GRID, "hour"),
    ],
)
def test_interval_evaluation_is_sound_and_exact_on_points(expression):
    rng = np.random.default_rng(0)
    for scale in [4, 50] * 10:
        lows, highs = np.sort(rng.integers(-scale, scale, (2, 3, 1)), axis=0)
        nullable_flags = rng.random((3, 1)) < 0.3
        a_interval, b_interval, target = map(Interval, lows, highs, nullable_flags)
        rows = np.array(
            list(itertools.product(list_interval_cells(a_interval), list_interval_cells(b_interval)))
        )
        results = expression.evaluate(RowContext(rows, rows, rows, rows))

        null_value = np.array([MISSING])
        leaves = {A: make_cell_node(A, a_interval, null_value), B: make_cell_node(B, b_interval, null_value)}
        node = evaluate_interval(expression, leaves)
        assert node.interval.contains_cells(results).all()
        matching_rows = rows[target.contains_cells(results)]
        for cell, interval in node.narrow_inputs(target):
            assert interval.contains_cells(matching_rows[:, cell.column]).all()

        point_leaves = {
            cell: IntervalNode(make_point_interval(values), null_value=values)
            for cell, values in zip((A, B), rows.T, strict=True)
        }
        points = evaluate_interval(expression, point_leaves).interval
        assert (np.where(points.has_value, points.low, UNKNOWN) == results.clip(min=UNKNOWN)).all()


@pytest.mark.parametrize(("row", "expected"), [(0, (2, 8)), (1, (6, 9))])
def test_requirements_propagate_backward_from_an_observed_balance(row, expected):
    """Check the example in the docstring of `constraint_group`."""
    balance = make_equality(1, make_sum(Cell(1, "previous"), A))
    steps = make_step(0, cell_range=(1, 4)), make_step(1, balance)
    assert get_bounds(compute_domain(steps, [[_, _], [_, _], [_, 10]], 1, row=row)) == expected


def test_amount_bounds_keep_the_next_observed_balance_reachable():
    rows = [[0, 3, 3], [0, _, _], [1, 2, _], [0, _, _], [0, 4, 12]]
    assert get_bounds(compute_domain(LEDGER, rows, 1, row=1)) == (3, 4)  # 3 + this - 2 + (1 to 4) + 4 = 12


def test_unique_sign_sequence_is_recovered_over_unobserved_rows():
    steps = (make_step(0), make_step(1), LEDGER[2])
    kinds = np.array([0, 1, 1, 0, 1, 0])
    amounts = 10 * 2 ** np.arange(6)
    data = make_series(np.column_stack([kinds, amounts, np.cumsum(amounts * (1 - 2 * kinds))]))
    is_masked = np.array([[True, False, True]] * 5 + [[True, False, False]])
    assert (impute_randomly(Program(steps), data, is_masked).cells == data.cells).all()


def test_discontinuity_from_privacy_bounds_does_not_fix_the_next_sign():
    steps = (make_step(0), make_step(1, privacy_bounds=(5, 50)), LEDGER[2])
    assert get_bounds(compute_domain(steps, [[0, _, _], [_, _, 30]], 1, candidates=KIND_CANDIDATES)) == (
        5,
        50,
    )


def test_infeasible_privacy_bounds_do_not_discard_an_observed_balance():
    steps = (
        make_step(0),
        make_step(1, cell_range=(0, 99), privacy_bounds=(5, 50)),
        make_step(2, *LEDGER[2].rules, cell_range=(0, 99)),
    )
    assert get_bounds(compute_domain(steps, [[0, _, _], [0, 8, _], [0, _, 10]], 1)) == (0, 2)


def test_stock_covers_later_observed_withdrawals():
    steps = (
        make_step(0),
        make_step(1, cell_range=(1, 99)),
        make_step(2, *LEDGER[2].rules, Rule("", 2, low=Constant(0))),
    )
    assert get_bounds(compute_domain(steps, [[0, _, _], [1, 30, _], [0, 5, _], [1, 20, _]], 1)) == (45, 99)


@pytest.mark.parametrize(("city_count", "country_count"), [(9, 3), (900, 3), (900, 300)])
def test_city_is_restricted_to_the_observed_country(city_count, country_count):
    keys = tuple(range(city_count))
    steps = (
        make_step(0),
        make_step(1, make_equality(1, Lookup(A, keys, tuple(key % country_count for key in keys)))),
    )
    assert filter_allowed_values(compute_domain(steps, [[_, 2]], 0, candidates={0: keys}), keys) == set(
        keys[2::country_count]
    )


def test_constant_column_takes_its_later_observed_value():
    keys = tuple(range(900))
    country = make_equality(1, Lookup(A, keys, tuple(key % 3 for key in keys)))
    steps = make_step(0, make_equality(0, Cell(0, "previous"))), make_step(1, country)
    assert filter_allowed_values(
        compute_domain(steps, [[_, 2], [_, _], [500, _]], 0, candidates={0: keys}), keys
    ) == {500}


def make_time_steps(min_delta, *rules):
    return (
        make_step(
            0, Rule("", 0, low=make_sum(Cell(0, "latest"), constant=min_delta)), *rules, privacy_bounds=(0, 5)
        ),
    )


@pytest.mark.parametrize(
    ("min_delta", "times", "expected"),
    [
        (0, [10, _, _, 20], (10, 20)),
        (3, [10, _, _, 20], (13, 14)),
        (9, [10, _, _, 20], (19, 20)),  # the deltas do not fit, but the rows stay sorted
        (30, [10, _, 20], (20, 20)),
    ],
)
def test_time_is_bounded_by_its_observed_neighbors(min_delta, times, expected):
    assert get_bounds(compute_domain(make_time_steps(min_delta), np.c_[times], 0, row=1, time=0)) == expected


def test_time_leaves_slack_for_later_rows_before_a_deadline():
    steps = make_time_steps(1, Rule("", 0, high=Cell(0, "parent")))
    assert get_bounds(compute_domain(steps, np.c_[[10, _, _, _]], 0, row=1, time=0, parent=[20])) == (11, 18)


def test_time_is_restricted_to_the_observed_month():
    steps = (*make_time_steps(0), make_step(1, make_equality(1, Calendar(A, DAY_GRID, "month"))))
    assert get_bounds(compute_domain(steps, [[0, 1], [_, 2], [100, 4]], 0, row=1, time=0)) == (31, 58)


@pytest.mark.parametrize("steps_per_day", [1, 86_400])
@pytest.mark.parametrize("time", [0, None])
def test_imputed_dates_match_observed_weekdays(steps_per_day, time):
    rng = np.random.default_rng(0)
    grid = TimeGrid("us", MICROSECONDS_PER_DAY // steps_per_day)
    times = rng.integers(steps_per_day, 9 * steps_per_day, (30, 8)).cumsum(axis=1).ravel()
    weekdays = pd.to_datetime(times // steps_per_day, unit="D").day_of_week
    order_rules = [Rule("order", 0, low=Cell(0, "latest"))] if time == 0 else []
    steps = (
        make_step(0, *order_rules, privacy_bounds=(0, int(times.max()))),
        make_step(1, make_equality(1, Calendar(A, grid, "weekday"))),
    )
    data = EncodedTable(np.c_[times, weekdays], np.full(30, 8), np.zeros((30, 0), int), times)
    imputed = impute_randomly(Program(steps, time), data, (rng.random((240, 2)) < [0.5, 0]))
    assert count_violations(Program(steps), imputed) == {}
    assert len(np.unique(imputed.cells[:, 0])) > 40


MISSING_WITH_A = Lookup(A, (MISSING, UNKNOWN), (0, UNKNOWN), 1)


@pytest.mark.parametrize(("last", "expected"), [(7, 1), (MISSING, 0), (_, UNKNOWN)])
@pytest.mark.parametrize("candidates", [{}, {0: [1, 2]}])
def test_presence_propagates_backward_through_a_chain(last, expected, candidates):
    missing_with_b = Lookup(B, (MISSING, UNKNOWN), (0, UNKNOWN), 1)
    steps = (
        make_step(0, is_nullable=True),
        make_step(1, Rule("", 1, required_presence=MISSING_WITH_A), is_nullable=True),
        make_step(2, Rule("", 2, required_presence=missing_with_b), is_nullable=True),
    )
    assert compute_domain(steps, [[_, _, last]], 0, candidates=candidates).required_presence == expected


@pytest.mark.parametrize(("observed", "expected"), [(7, {1}), (MISSING, {0, 2})])
def test_category_is_consistent_with_observed_presence(observed, expected):
    steps = (
        make_step(0),
        make_step(1, Rule("", 1, required_presence=Lookup(A, (1,), (1,), 0)), is_nullable=True),
    )
    assert (
        filter_allowed_values(
            compute_domain(steps, [[_, observed]], 0, candidates=KIND_CANDIDATES), KIND_CANDIDATES[0]
        )
        == expected
    )


def test_unobserved_nullable_column_excludes_no_category():
    reading = Rule("", 1, high=Cell(0, "parent"), required_presence=Lookup(A, (1,), (1,), 0))
    steps = make_step(0), make_step(1, reading, is_nullable=True), make_step(2, Rule("", 2, high=B))
    assert filter_allowed_values(
        compute_domain(steps, [[_, _, 3]], 0, candidates=KIND_CANDIDATES, parent=[9]), KIND_CANDIDATES[0]
    ) == {0, 1, 2}


def test_key_must_be_missing_if_its_dependent_is_missing():
    has_country = Rule("", 1, required_presence=Lookup(A, (MISSING, 0, 1, 2), (0, 1, 1, 1)))
    steps = make_step(0, is_nullable=True), make_step(1, has_country, is_nullable=True)
    assert compute_domain(steps, [[_, MISSING]], 0, candidates=KIND_CANDIDATES).required_presence == 0


def test_nullable_column_still_propagates_bounds():
    steps = (
        make_step(0),
        make_step(1, Rule("", 1, high=A), is_nullable=True),
        make_step(2, Rule("", 2, high=B)),
    )
    assert compute_domain(steps, [[_, _, 7]], 0).low == 7


@pytest.mark.parametrize(("total", "expected"), [(9, (4, 4)), (50, (45, 45)), (3, (0, 10))])
def test_approximate_rule_overrides_privacy_bounds_but_not_their_sign(total, expected):
    steps = (
        make_step(0, privacy_bounds=(0, 10)),
        make_step(1),
        make_step(2, make_equality(2, make_sum(A, B), is_exact=False)),
    )
    low, high = get_bounds(compute_domain(steps, [[_, 5, total]], 0))
    assert (low, high if total > 5 else min(high, 10)) == expected


def test_exact_rule_overrides_approximate_rule():
    steps = make_step(0), make_step(1, make_equality(1, A, is_exact=False)), make_step(2, Rule("", 2, high=A))
    assert get_bounds(compute_domain(steps, [[_, 8, 5]], 0)) == (8, 8)
    assert get_bounds(compute_domain(steps, [[_, 3, 5]], 0)) == (5, MAX_ABS_CELL)


@pytest.mark.parametrize(("is_imputing", "expected"), [(True, (5, 9)), (False, (-MAX_ABS_CELL, 9))])
def test_approximate_rule_bounds_its_column_only_when_imputing(is_imputing, expected):
    steps = make_step(0), make_step(1, Rule("", 1, low=A, is_exact=False)), make_step(2, Rule("", 2, low=B))
    assert get_bounds(compute_domain(steps, [[5, _, 9]], 1, is_imputing=is_imputing)) == expected


def fit_program(make_case):
    schema, data = make_case().infer_schema_and_encode()
    return build_table_specs(schema, data, "auto", PrivacyPolicy(5))["child"][1].program, data


@pytest.fixture(scope="module", params=[*cases.EXACT_CASE_FACTORIES, cases.make_inexact_case])
def program_and_data(request):
    return fit_program(request.param)


@pytest.mark.slow
@pytest.mark.parametrize("masked_fraction", [0.1, 0.5])
def test_imputation_adds_no_rule_violations(program_and_data, masked_fraction):
    program, data = program_and_data
    is_masked = np.random.default_rng(0).random(data.cells.shape) < masked_fraction
    max_counts = count_violations(program, data)
    counts = count_violations(program, impute_randomly(program, data, is_masked))
    # Divisibility is checked only one cell ahead, so a total may have no valid price left.
    max_counts["total = net + shipping - discount"] = 1
    assert {text: count for text, count in counts.items() if count > max_counts.get(text, 0)} == {}


@pytest.mark.slow
def test_contradictory_observations_never_give_an_empty_domain(program_and_data):
    program, data = program_and_data
    rng = np.random.default_rng(0)
    shuffled = EncodedTable(rng.permuted(data.cells, axis=0), data.lengths, data.parents, data.privacy_units)
    is_masked = rng.random(data.cells.shape) < 0.4
    imputed = impute_randomly(program, shuffled, is_masked)  # asserts that no domain is empty
    assert count_violations(program, imputed)
    assert (imputed.cells != UNKNOWN).all()


def test_contradiction_violates_a_running_total_only_once():
    data = make_series([[0, 1, 1], [0, 1, 2], [0, 1, 3], [0, 1, 99], [0, 1, 100], [0, 1, 101]])
    is_masked = np.outer([0, 1, 1, 0, 1, 0], [0, 1, 1]) > 0
    assert count_violations(Program(LEDGER), impute_randomly(Program(LEDGER), data, is_masked)) == {
        "equal": 1
    }


def test_case_count_per_row_is_bounded(monkeypatch):
    """Unobserved signs allow 2 ** length sums, which must not be enumerated."""
    solve_rows = ConstraintGroup.solve_rows
    case_counts = []

    def record_case_count(*arguments):
        store = solve_rows(*arguments)
        case_counts.append(len(store.row_indices))
        return store

    monkeypatch.setattr(ConstraintGroup, "solve_rows", record_case_count)
    amounts = np.random.default_rng(0).integers(1, 10**9, 60)
    compute_domain(
        (make_step(0), make_step(1), LEDGER[2]),
        [*([_, amount, _] for amount in amounts), [0, 1, 0]],
        1,
        candidates=KIND_CANDIDATES,
    )
    assert len(case_counts) == 60
    assert max(case_counts[30:]) == max(case_counts[:30])
