"""The whole units between two times, such as an age in years from a date of birth."""

import datetime as dt
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, permutations

import numpy as np

from tabdit._program.cells import MISSING, UNKNOWN, is_finite
from tabdit._program.expressions import Constant, ConvertTimeGrid, Expression, Lookup, Sum
from tabdit._program.rule import Rule
from tabdit._program.time_grid import (
    EPOCH_YEAR,
    MICROSECONDS_PER_DAY,
    MONTHS_PER_YEAR,
    POSITIONS_PER_MONTH,
    TimeGrid,
)
from tabdit._rules.candidates import MAX_VIOLATION_RATE, FittedRule, Precedence, RuleCandidate
from tabdit._rules.parser import RuleParser
from tabdit._rules.rule_kind import RuleKind
from tabdit._rules.search_table import DiscoveryTable
from tabdit._rules.terms import MICROSECONDS_PER_UNIT, Term

# In calendar positions, the indices of a "month_day" grid.
_CALENDAR_UNITS = {"years": MONTHS_PER_YEAR * POSITIONS_PER_MONTH, "months": POSITIONS_PER_MONTH}
# In microseconds.
_FIXED_UNITS = {
    "years of 365.25 days": 1461 * MICROSECONDS_PER_DAY // 4,
    "years of 365 days": 365 * MICROSECONDS_PER_DAY,
    "weeks": 7 * MICROSECONDS_PER_DAY,
    **{f"{name}s": microseconds for name, microseconds in MICROSECONDS_PER_UNIT.items()},
}
_UNIT_LENGTHS = _CALENDAR_UNITS | _FIXED_UNITS
_MAX_TIME_COLUMNS = 12
_SCREENING_ROWS = 100
_MIN_TARGET_CARDINALITY = 3
_EPOCH = dt.date(EPOCH_YEAR, 1, 1)


@dataclass(frozen=True)
class CalendarDifference(RuleCandidate):
    """`target = whole <unit> from start to end`, where `end` is a column or a fixed date."""

    target: Term
    unit: str
    start: Term
    end: Term | dt.date

    @property
    def terms(self) -> tuple[Term, ...]:
        if isinstance(self.end, Term):
            return self.target, self.start, self.end
        return self.target, self.start

    def fit_rule(self, table: DiscoveryTable) -> FittedRule | None:
        if not (_is_integer_column(self.target) and all(term.metadata.time_grid for term in self.terms[1:])):
            return None
        value = _make_difference(self.unit, self.start, self.end, int(self.target.metadata.origin))
        has_value = table.get_cells(self.target) != MISSING
        presence = None
        if not has_value.all() and np.array_equal(has_value, is_finite(value.evaluate(table.context))):
            presence = Lookup(value, (UNKNOWN,), (0,), 1)
        end_text = self.end.name if isinstance(self.end, Term) else self.end.isoformat()
        text = f"{self.target.name} = whole {self.unit} from {self.start.name} to {end_text}"
        rule = Rule(
            text, self.target.cell.column, low=value, high=value, required_presence=presence, base=value
        )
        return FittedRule(rule, Precedence.FORMULA, parameter_count=isinstance(self.end, dt.date))


def _is_integer_column(term: Term) -> bool:
    metadata = term.metadata
    is_integer = metadata.kind == "number" and metadata.step == 1 and metadata.origin.denominator == 1
    return is_integer and term.is_column


def _make_position(unit: str, time: Term | dt.date) -> Expression:
    """Return `time` as a calendar position or in microseconds, whichever measures `unit`."""
    if isinstance(time, dt.date):
        if unit in _FIXED_UNITS:
            return Constant((time - _EPOCH).days * MICROSECONDS_PER_DAY)
        month = (time.year - EPOCH_YEAR) * MONTHS_PER_YEAR + time.month - 1
        return Constant(month * POSITIONS_PER_MONTH + time.day)
    assert time.metadata.time_grid
    if unit in _FIXED_UNITS:
        return ConvertTimeGrid(time.cell, time.metadata.time_grid, TimeGrid("us"))
    return ConvertTimeGrid(time.cell, time.metadata.calendar_grid, TimeGrid("month_day"))


def _make_difference(unit: str, start: Term, end: Term | dt.date, origin: int = 0) -> Expression:
    """Return the whole units from `start` to `end`, minus `origin`."""
    terms = ((1, _make_position(unit, end)), (-1, _make_position(unit, start)))
    difference = Sum(terms, divisor=_UNIT_LENGTHS[unit])
    return Sum(((1, difference),), -origin) if origin else difference


def _needs_rounding(unit: str, start: Term, end: Term) -> bool:
    """Return False if the grids differ by whole units only, so that a plain formula is exact."""
    if unit in _CALENDAR_UNITS or not (start.scale and end.scale) or start.scale.unit != "us":
        return True
    quantities = (start.scale.step, end.scale.step, end.scale.origin - start.scale.origin)
    return any(quantity % _FIXED_UNITS[unit] for quantity in quantities)


def _fit_end_date(unit: str, start: Term, counts: np.ndarray, table: DiscoveryTable) -> dt.date | None:
    """Return a date at which the (subsample rows,) `counts` are the whole calendar units since `start`."""
    length = _CALENDAR_UNITS[unit]
    positions = _make_position(unit, start).evaluate(table.subsample)
    is_known = is_finite(positions) & ~np.isnan(counts)
    if not is_known.any():
        return None
    earliest_positions = positions[is_known] + counts[is_known] * length
    low = earliest_positions.max()
    high = earliest_positions.min() + length - 1
    if low > high:
        return None
    # Either end is one entity's birthday. Prefer the first or last day of a month, and otherwise the middle.
    month_start = math.floor(high / POSITIONS_PER_MONTH) * POSITIONS_PER_MONTH
    candidates = [position for position in (month_start + 1, month_start) if low <= position <= high]
    month, day = divmod(int(candidates[0] if candidates else (low + high) // 2), POSITIONS_PER_MONTH)
    year, month = divmod(month, MONTHS_PER_YEAR)
    if not dt.MINYEAR < EPOCH_YEAR + year < dt.MAXYEAR:
        return None
    return dt.date(EPOCH_YEAR + year, month + 1, 1) + dt.timedelta(day - 1)


def search_calendar_differences(table: DiscoveryTable) -> Iterator[CalendarDifference]:
    terms = table.list_varying_terms()
    times = list(islice((term for term in terms if term.metadata.time_grid), _MAX_TIME_COLUMNS))
    targets = [
        term
        for term in terms
        if _is_integer_column(term) and table.get_cardinality(term) >= _MIN_TARGET_CARDINALITY
    ]
    if not (times and targets):
        return
    counts = np.array([term.evaluate_as_float(table.subsample) for term in targets])  # (targets, rows)
    screening_context = table.subsample.select_rows(slice(_SCREENING_ROWS))
    screening_counts = counts[:, :_SCREENING_ROWS]
    for start, end in permutations(times, 2):
        for unit in (unit for unit in _UNIT_LENGTHS if _needs_rounding(unit, start, end)):
            expected = _make_difference(unit, start, end).evaluate(screening_context)
            comparable_counts = (is_finite(expected) & ~np.isnan(screening_counts)).sum(axis=1)
            match_counts = (screening_counts == expected).sum(axis=1)
            is_match = (match_counts > 0) & (match_counts >= (1 - MAX_VIOLATION_RATE) * comparable_counts)
            for index in np.flatnonzero(is_match):
                yield CalendarDifference(targets[index], unit, start, end)
    for start in times:
        for target, target_counts in zip(targets, counts, strict=True):
            for unit in _CALENDAR_UNITS:
                if end_date := _fit_end_date(unit, start, target_counts, table):
                    yield CalendarDifference(target, unit, start, end_date)


def parse_calendar_difference(parser: RuleParser, text: str) -> CalendarDifference | None:
    unit_pattern = "|".join(map(re.escape, _UNIT_LENGTHS))
    end_pattern = rf"(?P<end>{parser.name_pattern})|(?P<date>\d{{4}}-\d\d-\d\d)"
    match = parser.match_text(
        f" = (?:whole )?(?P<unit>{unit_pattern}) from (?P<start>{parser.name_pattern}) to (?:{end_pattern})",
        text,
    )
    if not match:
        return None
    terms = parser.terms_by_name
    end = terms[match["end"]] if match["end"] else dt.date.fromisoformat(match["date"])
    return CalendarDifference(terms[match["subject"]], match["unit"], terms[match["start"]], end)


KIND = RuleKind(
    search_candidates=search_calendar_differences,
    parse_text=parse_calendar_difference,
    syntax_examples=("a = whole years from b to c",),
)
