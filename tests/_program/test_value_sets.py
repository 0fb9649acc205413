"""A rule's set of allowed values holds by construction, in every sampler and for every kind of vocabulary."""

import numpy as np
import pandas as pd
import pytest

from tabdit._encoding import spec_builder
from tabdit._program.cell_filters import (
    CellFilter,
    compute_token_weights,
    make_value_set_filter,
    move_to_allowed_cells,
)
from tabdit._program.cells import MISSING, UNKNOWN, RowContext
from tabdit._program.expressions import Cell
from tabdit._program.rule import Rule, find_referenced_cells
from tabdit._program.value_sets import ValuesByKey, get_transition_table
from tabdit._program.vocabulary import Vocabulary
from tests.presets import make_preset_estimator

VALUES_BY_FIRST_COLUMN = ValuesByKey(Cell(0), keys=(MISSING, 1), values=((7,), (3, 5)))
EVEN_FILTER = CellFilter(lambda rows, cells: (cells + 0 * rows[:, None]) % 2 == 0, np.zeros(0, np.int64))


def make_context(rows):
    cells = np.array(rows)
    return RowContext(cells, cells, cells, cells)


def test_rule_restricts_only_finite_cells_of_listed_keys():
    rule = Rule("", 1, allowed_values=VALUES_BY_FIRST_COLUMN)
    rows = [[1, 3], [1, 4], [1, 7], [1, MISSING], [2, 4], [MISSING, 7], [MISSING, 3], [UNKNOWN, 0]]
    assert rule.is_satisfied(make_context(rows)).tolist() == [
        True,
        False,
        False,
        True,
        True,
        True,
        False,
        True,
    ]
    assert find_referenced_cells(rule) == {Cell(0)}


def test_transition_table_is_returned_only_for_the_column_of_the_key():
    transitions = ValuesByKey(Cell(2, "latest"), keys=(UNKNOWN, 0), values=((0,), (1, 2)))
    assert get_transition_table(transitions, 2) == {UNKNOWN: (0,), 0: (1, 2)}
    assert get_transition_table(transitions, 1) is None
    assert get_transition_table(None, 2) is None


def test_set_is_skipped_where_it_is_empty_within_the_bounds():
    vocabulary = Vocabulary((3, 4, 5, 6, 7), (1,) * 5, low=3, high=7)
    cell_filter = make_value_set_filter(VALUES_BY_FIRST_COLUMN, make_context([[1], [1]]), np.ones(2, bool))
    weights = compute_token_weights(
        [cell_filter], vocabulary, np.arange(2), np.array([3, 6]), np.array([7, 7])
    )
    assert weights.tolist() == [[1, 0, 1, 0, 0], [1, 1, 1, 1, 1]]


def test_bin_is_weighted_by_its_allowed_fraction():
    vocabulary = Vocabulary((1, 2), (1,) * 3, low=1, high=19, bin_starts=(10,), bin_widths=(10,))
    weights = compute_token_weights([EVEN_FILTER], vocabulary, np.arange(1), np.array([1]), np.array([19]))
    assert weights.tolist() == [[0, 1, 0.5]]


def test_cell_moves_to_the_nearest_allowed_one_within_its_bounds():
    cells = np.array([4, 5, 5, 5])
    low = np.array([0, 0, 5, 0])
    high = np.array([9, 5, 5, 9])
    is_movable = np.array([True, True, True, False])
    assert move_to_allowed_cells([EVEN_FILTER], cells, low, high, is_movable).tolist() == [4, 4, 5, 5]


@pytest.mark.slow
@pytest.mark.parametrize("model_name", ["default", "paper"])
def test_samples_are_in_sets_that_the_training_rows_do_not_follow(model_name, tiny_preset, monkeypatch):
    rng = np.random.default_rng(0)
    child = pd.DataFrame({"id": np.repeat(range(60), 10), "side": rng.choice(["left", "right"], 600)})
    child["label"] = rng.choice(list("abcdef"), 600)
    child["amount"] = rng.integers(0, 1000, 600)

    def find_rules(data, columns, *_, **__):
        if not columns:
            return (), ()
        side, label, amount = ([column.name for column in columns].index(name) for name in child.columns[1:])
        sides = tuple(range(2))
        labels = columns[label].labels
        label_codes = tuple(tuple(sorted(map(labels.index, letters))) for letters in ("ad", "bf"))
        if columns[side].labels[0] == "right":
            label_codes = label_codes[::-1]
        rules = (
            Rule("", label, allowed_values=ValuesByKey(Cell(side), sides, label_codes)),
            Rule("", amount, allowed_values=ValuesByKey(Cell(side), sides, ((111, 555, 777),) * 2)),
        )
        return rules, (side, label, amount)

    monkeypatch.setattr(spec_builder, "find_rules", find_rules)
    synthesizer = make_preset_estimator(model_name, tiny_preset).fit(child, key="id")
    tables = [synthesizer.sample(30)]
    if model_name == "default":
        tables.append(synthesizer.impute(child.head(100).assign(label=None, amount=np.nan)))
    for table in tables:
        assert set(table.side + " " + table.label) <= {"left a", "left d", "right b", "right f"}
        assert set(table.amount) <= {111, 555, 777}
