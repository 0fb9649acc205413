"""A new kind of rule needs only its own definitions and an entry in the registry."""

import importlib
import pkgutil
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

from tabdit import TabDiTSynthesizer
from tabdit._program.expressions import Product
from tabdit._program.rule import Rule
from tabdit._rules import kinds
from tabdit._rules.candidates import FittedRule, Precedence, RuleCandidate
from tabdit._rules.requested import make_rule_parser
from tabdit._rules.rule_kind import RuleKind
from tabdit._rules.search_table import DiscoveryTable
from tabdit._rules.terms import Term
from tests._rules.cases import POLICY, Case, make_key_table


@dataclass(frozen=True)
class Square(RuleCandidate):
    """A toy rule for integer columns whose cells equal their values: `target = source ** 2`."""

    target: Term
    source: Term

    @property
    def terms(self):
        return self.target, self.source

    def fit_rule(self, table):
        value = Product(self.source.expression, self.source.expression)
        text = f"{self.target.name} squares {self.source.name} (exponent 2)"
        return FittedRule(Rule(text, self.target.cell.column, low=value, high=value), Precedence.FORMULA)


def search_squares(table):
    for target in table.column_terms:
        for source in table.column_terms:
            if np.array_equal(table.get_subsample_cells(target), table.get_subsample_cells(source) ** 2):
                yield Square(target, source)


def parse_square(parser, text):
    match = parser.match_text(f" squares (?P<source>{parser.name_pattern})", text)
    if not match:
        return None
    return Square(parser.terms_by_name[match["subject"]], parser.terms_by_name[match["source"]])


SQUARE_KIND = RuleKind(
    search_candidates=search_squares,
    parse_text=parse_square,
    syntax_examples=("a squares b",),
    note_patterns=("exponent",),
)
SQUARE_TEXT = "area squares side (exponent 2)"


@pytest.fixture
def registered_toy_kind(monkeypatch):
    # A square is also a formula, which would take precedence.
    other_kinds = [kind for kind in kinds.RULE_KINDS if kind is not kinds.formula.KIND]
    monkeypatch.setattr(kinds, "RULE_KINDS", (*other_kinds, SQUARE_KIND))


def make_squares_table():
    side = np.random.default_rng(0).integers(0, 300, 500)
    return pd.DataFrame({"area": side**2, "side": side})


def test_unregistered_kind_is_neither_discovered_nor_parsed():
    case = Case(make_squares_table())
    assert SQUARE_TEXT not in case.find_rule_texts()
    with pytest.raises(ValueError, match="no known form"):
        case.find_rules([SQUARE_TEXT])


@pytest.mark.usefixtures("registered_toy_kind")
@pytest.mark.parametrize("requested_rules", ["auto", ["area squares side"], [SQUARE_TEXT]])
def test_registered_kind_is_discovered_and_parsed(requested_rules):
    (rules, column_order), _ = Case(make_squares_table()).find_rules(requested_rules)
    assert [rule.text for rule in rules] == [SQUARE_TEXT]
    assert column_order == (1, 0)


@pytest.mark.usefixtures("registered_toy_kind")
def test_syntax_error_shows_the_example_of_a_registered_kind():
    with pytest.raises(ValueError, match="or 'a squares b'"):
        Case(make_squares_table()).find_rules(["area exceeds side"])


@pytest.mark.usefixtures("registered_toy_kind")
def test_samples_of_a_loaded_model_satisfy_a_registered_kind(tiny_preset, tmp_path):
    TabDiTSynthesizer(tiny_preset, random_state=0).fit(make_squares_table()).save(tmp_path / "model")
    synthesizer = TabDiTSynthesizer.load(tmp_path / "model")

    sample = synthesizer.sample(200)

    assert synthesizer.rules_ == [SQUARE_TEXT]
    assert (sample["area"] == sample["side"] ** 2).all()
    assert sample["side"].nunique() > 20


def test_every_kind_module_is_registered_once():
    module_names = [module.name for module in pkgutil.iter_modules(kinds.__path__, f"{kinds.__name__}.")]
    defined_kinds = [importlib.import_module(name).KIND for name in module_names]
    assert len(kinds.RULE_KINDS) == len(defined_kinds)
    assert set(kinds.RULE_KINDS) == set(defined_kinds)


@pytest.mark.parametrize("text", [text for kind in kinds.RULE_KINDS for text in kind.syntax_examples])
def test_syntax_example_is_parsed_by_its_kind_only(text):
    table = make_key_table(10, 3).assign(a=[0, 5, 2] * 10, b=["x", "y", "z"] * 10, c=[4, 1, 1] * 10)
    schema, data = Case(table).infer_schema_and_encode()
    discovery_table = DiscoveryTable(data, schema.child.metadata, (), time=None, policy=POLICY)
    parser = make_rule_parser(discovery_table)

    matching_kinds = [kind for kind in kinds.RULE_KINDS if kind.parse_text and kind.parse_text(parser, text)]

    assert [text in kind.syntax_examples for kind in matching_kinds] == [True]
