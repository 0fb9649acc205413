"""Rule candidates, and their evaluation on a table."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from msgspec.structs import replace

from tabdit._program.cells import RowContext, is_finite
from tabdit._program.expressions import Expression
from tabdit._program.rule import Rule
from tabdit._rules.search_table import DiscoveryTable
from tabdit._rules.terms import Term

# The largest fraction of its applicable rows that a discovered rule may violate.
MAX_VIOLATION_RATE = 0.05
# The text of an inexact rule must not round to "100.0%".
_MAX_INEXACT_PERCENTAGE = 99.9


class Precedence(IntEnum):
    """How strongly a rule constrains its column. Of two conflicting rules, the lower value is kept.

    Several kinds of rule may share a level.
    """

    FORMULA = 0
    ROUNDED_FORMULA = 1
    LOOKUP = 2
    CONSTANT_WITHIN_SERIES = 3
    CONDITION = 4
    # A lookup such as "open is fixed by sales", which a condition states better in the other direction.
    REVERSE_LOOKUP = 5
    MONOTONICITY = 6
    INEQUALITY = 7

    @property
    def is_bound(self) -> bool:
        """Whether the rule limits its column to a range, and never to one value."""
        return self >= Precedence.MONOTONICITY

    @property
    def is_deterministic(self) -> bool:
        """Whether the rule determines its column. A column has at most one such rule."""
        return self is not Precedence.CONDITION and not self.is_bound

    @property
    def is_directed(self) -> bool:
        """Whether the rule's column must be sampled after the columns that the rule reads."""
        return self is not Precedence.INEQUALITY


@dataclass(frozen=True)
class NullModel:
    """The number of independent trials of a rule, and the probability that one fails by chance."""

    trial_count: float
    violation_probability: float


@dataclass(frozen=True)
class FittedRule:
    rule: Rule
    precedence: Precedence
    parameter_count: int = 0  # each fitted parameter is subtracted from the trial count
    null_model: NullModel | None = None  # None: estimate it by permuting each term's column
    # Expressions that sampling also keeps nonnegative or null, each if it is compatible with all rules.
    optional_slacks: tuple[Expression, ...] = ()
    # Whether only values that must not be released violate it, so that it is enforced in every row.
    has_protected_violations: bool = False


class RuleCandidate(ABC):
    """A rule as its text states it, before its parameters are fitted. Subclasses must be hashable."""

    @property
    @abstractmethod
    def terms(self) -> tuple[Term, ...]:
        """The terms that the text names, starting with its subject."""

    @abstractmethod
    def fit_rule(self, table: DiscoveryTable) -> FittedRule | None:
        """Fit the parameters and format the text. Return None if these terms cannot form the rule."""

    def is_redundant(self, accepted_candidates: Sequence["RuleCandidate"], table: DiscoveryTable) -> bool:
        """Return whether discovery should skip this candidate because other rules cover it."""
        return False

    def find_lower_bound_terms(self, table: DiscoveryTable) -> list[Term]:
        """Return the terms that never exceed the subject if this rule determines it exactly.

        Discovery does not list the inequalities that follow from them.
        """
        return []


@dataclass(frozen=True)
class RuleEvaluation:
    candidate: RuleCandidate
    fitted_rule: FittedRule
    is_applicable: np.ndarray  # (rows,) whether the rule constrains the row
    violation_rate: float  # the fraction of the applicable rows that violate it

    @property
    def is_exact(self) -> bool:
        return not self.violation_rate or self.fitted_rule.has_protected_violations

    @property
    def rule(self) -> Rule:
        """The fitted rule, marked as inexact unless `is_exact`."""
        rule = self.fitted_rule.rule
        if self.is_exact:
            return rule
        percentage = min(100 * (1 - self.violation_rate), _MAX_INEXACT_PERCENTAGE)
        text = f"{rule.text} (in {percentage:.1f}% of rows)" if rule.text else ""
        return replace(rule, text=text, is_exact=False)


def evaluate_candidate(candidate: RuleCandidate, table: DiscoveryTable) -> RuleEvaluation | None:
    """Fit `candidate` and count its violations in all rows. Return None if it applies to no row."""
    fitted_rule = candidate.fit_rule(table)
    if fitted_rule is None:
        return None
    is_applicable, violation_rate = measure_violations(fitted_rule.rule, table.context)
    if not is_applicable.any():
        return None
    return RuleEvaluation(candidate, fitted_rule, is_applicable, violation_rate)


def measure_violations(rule: Rule, context: RowContext) -> tuple[np.ndarray, float]:
    """Return the (rows,) mask of the rows that `rule` applies to, and its violation rate in them."""
    is_applicable = np.zeros(len(context.row), bool)
    for bound in filter(None, {rule.low, rule.high}):
        is_applicable |= is_finite(bound.evaluate(context))
    is_applicable &= is_finite(context.row[:, rule.column])
    if rule.required_presence is not None:
        is_applicable |= is_finite(rule.required_presence.evaluate(context))
    if not is_applicable.any():
        return is_applicable, 0.0
    is_violated = ~rule.is_satisfied(context)
    return is_applicable, float(is_violated[is_applicable].mean())
