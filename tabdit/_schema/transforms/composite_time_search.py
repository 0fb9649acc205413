"""Find the groups of columns that together hold one time."""

import itertools
from collections.abc import Hashable, Iterator

import numpy as np
import pandas as pd

from tabdit._data.dtypes import DtypeSpec
from tabdit._data.scalars import pack_scalar
from tabdit._messages import format_value
from tabdit._program.cells import MISSING
from tabdit._schema.transforms.base import TransformRequest, get_label_name
from tabdit._schema.transforms.composite_time import CompositeTime
from tabdit._schema.transforms.time_part_candidates import CandidateFinder, PartCandidate
from tabdit._schema.transforms.time_part_evidence import (
    Chain,
    Refinement,
    combine_chain,
    compute_increasing_fraction,
    compute_series_deltas,
    count_invalid_dates,
    has_calendar_evidence,
    have_conflicting_labels,
    have_matching_labels,
    stack_numbers,
)
from tabdit._schema.transforms.time_parts import Role, split_instants

_LEADING_ROLES: tuple[Role, ...] = ("date", "year")
_FINER_ROLES: dict[Role, tuple[Role, ...]] = {
    "year": ("month", "quarter", "week"),
    "month": ("day",),
    "day": ("time_of_day", "hour"),
    "date": ("time_of_day", "hour"),
    "hour": ("minute",),
    "minute": ("second",),
}
_MAX_LEADING_CANDIDATES = 10
_MAX_CALENDAR_TESTS = 50
_MAX_INVALID_FRACTION = 0.002
_MIN_AGREEMENT = 0.95  # the fraction of rows in which a relation between two times must hold
_MAX_ALLOWED_NUMBERS = 100
_MIN_MONTH_LENGTH = 28


class _ChainSearch:
    """Selects disjoint chains of candidates in one table."""

    def __init__(self, request: TransformRequest) -> None:
        self.request = request
        self.finder = CandidateFinder(request)
        self.used_labels: set[Hashable] = set()

    def list_candidates(self, roles: tuple[Role, ...], chain: Chain = ()) -> list[PartCandidate]:
        """Return the candidates for `roles` whose column is not in `chain` or in a selected chain."""
        excluded_labels = self.used_labels | {candidate.label for candidate in chain}
        candidates = (candidate for role in roles for candidate in self.finder.find_candidates(role))
        return [candidate for candidate in candidates if candidate.label not in excluded_labels]

    def list_finer_candidates(self, chain: Chain) -> list[PartCandidate]:
        return self.list_candidates(_FINER_ROLES.get(chain[-1].role, ()), chain)

    def assign_declared_roles(self) -> Chain:
        """Return the most plausible chain of exactly the columns that `time=` lists."""
        labels = self.request.time_labels

        def iter_chains(chain: Chain) -> Iterator[Chain]:
            if len(chain) == len(labels):
                yield chain
                return
            candidates = self.list_finer_candidates(chain) if chain else self.list_candidates(_LEADING_ROLES)
            for label in labels:
                for candidate in candidates:
                    if candidate.label == label:
                        yield from iter_chains([*chain, candidate])

        def score_chain(chain: Chain) -> tuple[float, ...]:
            deltas = compute_series_deltas(combine_chain(chain), self.request.entity_indices)
            return (
                sum(candidate.has_role_label for candidate in chain),
                sum(candidate.has_typical_range for candidate in chain),
                round(abs(compute_increasing_fraction(deltas) - 0.5), 1),
            )

        chain = max(iter_chains([]), key=score_chain, default=None)
        if chain is None:
            raise ValueError(
                f"Columns {', '.join(map(format_value, labels))} of table {self.request.table_name!r} do not "
                "form one time. time= takes a date and its time of day or hour, a year and its quarter or "
                "ISO week, or a year and its month, optionally followed by the day, hour, minute and second. "
                "Correct their values, or combine them into one column with pandas.to_datetime."
            )
        return chain

    def list_calendar_dates(self) -> list[Chain]:
        """Return the chains of a year, a month and a day, those with matching labels first."""
        years = self.list_candidates(("year",))[:_MAX_LEADING_CANDIDATES]
        if not years:
            return []
        labeled_chains: list[Chain] = []
        other_chains: list[Chain] = []
        for year in years:
            months, days = (
                [
                    candidate
                    for candidate in self.list_candidates((role,))
                    if have_matching_labels(year, candidate)
                    or (candidate.has_typical_range and not have_conflicting_labels(year, candidate))
                ]
                for role in ("month", "day")
            )
            for month, day in itertools.product(months, days):
                if month.label == day.label or not day.has_typical_range:
                    continue
                is_labeled = have_matching_labels(year, month) and have_matching_labels(year, day)
                (labeled_chains if is_labeled else other_chains).append([year, month, day])
        max_invalid_count = _MAX_INVALID_FRACTION * len(self.request.entity_indices)
        return [
            *(chain for chain in labeled_chains if count_invalid_dates(chain) <= max_invalid_count),
            *(
                chain
                for chain in other_chains[:_MAX_CALENDAR_TESTS]
                if not self._has_entity_specific_year(chain) and has_calendar_evidence(chain)
            ),
        ]

    def _has_entity_specific_year(self, chain: Chain) -> bool:
        """Return whether the year is an attribute of the entity, while the month changes within series."""
        year, month, _ = chain
        entity_indices = self.request.entity_indices
        is_year_constant = not compute_series_deltas(year.numbers, entity_indices).any()
        has_varying_month = compute_series_deltas(month.numbers, entity_indices).any()
        return bool(is_year_constant and has_varying_month and len(year.distinct_numbers) > 1)

    def extend_series_time(self, chain: Chain) -> Chain:
        """Append the parts that order the rows of a series which share the time of `chain`."""
        while True:
            instants = combine_chain(chain)
            scores = {}
            for candidate in self.list_finer_candidates(chain):
                if score := self._score_refinement(chain, instants, candidate):
                    scores[candidate] = score
            if not scores:
                return chain
            chain = [*chain, max(scores, key=scores.__getitem__)]

    def _score_refinement(
        self, chain: Chain, instants: np.ndarray, candidate: PartCandidate
    ) -> tuple[float, ...] | None:
        """Return how well `candidate` continues `chain`, whose (rows,) times are `instants`, or None."""
        is_labeled = have_matching_labels(chain[0], candidate)
        if not (candidate.has_role_label or candidate.has_typical_range or candidate.role == "time_of_day"):
            return None
        # Other numberings than ISO 8601 have a week 53 in every year.
        if candidate.role == "week" and count_invalid_dates([*chain, candidate]):
            return None
        refinement = Refinement.from_rows(instants, candidate.numbers, self.request.entity_indices)
        if not refinement.has_varying_time:
            return None
        is_conflicting = have_conflicting_labels(chain[0], candidate)
        if refinement.has_order_evidence:
            is_other_time = is_conflicting and bool(chain[0].qualifiers and candidate.qualifiers)
            is_accepted = is_labeled or not (is_other_time or refinement.is_row_counter)
        elif refinement.is_sorted_by_single_part or (is_conflicting and chain[0].qualifiers):
            is_accepted = False
        else:
            is_accepted = self._is_refinement_without_order(refinement, candidate, is_labeled=is_labeled)
        if not is_accepted:
            return None
        return (
            candidate.label in self.request.time_labels,
            refinement.has_order_evidence,
            is_labeled,
            candidate.role in ("month", "time_of_day"),
            # Of a start and an end, the start is the time.
            -np.median(refinement.numbers),
        )

    def _is_refinement_without_order(
        self, refinement: Refinement, candidate: PartCandidate, *, is_labeled: bool
    ) -> bool:
        is_clock = candidate.role == "time_of_day"
        if (is_clock and not candidate.has_typical_range) or (not is_clock and refinement.has_shifted_cycle):
            return False
        if is_labeled or (is_clock and not refinement.is_time_sorted):
            return refinement.count_ties() > 0
        # Sorted rows would show the order, so uniqueness is evidence only in shuffled ones.
        return (
            candidate.has_typical_range
            and not refinement.is_time_sorted
            and refinement.has_uniqueness_evidence
        )

    def is_derived(self, chain: Chain) -> bool:
        """Return whether `chain` repeats parts of a column of times, which rules derive them from."""
        roles = [candidate.role for candidate in chain]
        numbers = stack_numbers(chain)
        is_complete = (numbers != MISSING).all(axis=1)
        for label, instants in self.finder.iter_instants():
            is_equal = (split_instants(roles, instants) == numbers).all(axis=1)
            if label != chain[0].label and is_equal.sum() >= _MIN_AGREEMENT * is_complete.sum():
                return True
        return False

    def find_series_time(self, calendar_dates: list[Chain]) -> Chain | None:
        """Return the chain that orders the series best, which includes a column that `time=` names."""
        request = self.request
        if not (request.is_time_inferred or request.time_labels):
            return None
        leading_roles = _LEADING_ROLES if self.list_candidates(("time_of_day", "hour")) else ("year",)
        leading_candidates = self.list_candidates(leading_roles)
        leading_candidates.sort(key=lambda candidate: candidate.label not in request.time_labels)
        initial_chains = [[candidate] for candidate in leading_candidates[:_MAX_LEADING_CANDIDATES]]
        scored_chains = []
        for initial_chain in (*calendar_dates, *initial_chains):
            chain = self.extend_series_time(initial_chain)
            has_named_column = {candidate.label for candidate in chain}.issuperset(request.time_labels)
            if len(chain) > 1 and has_named_column and not self.is_derived(chain):
                deltas = compute_series_deltas(combine_chain(chain), request.entity_indices)
                monotonicity = round(abs(compute_increasing_fraction(deltas) - 0.5), 1)
                # Beside a column of dates, unsorted months are an attribute, such as a card's expiry.
                is_month = chain[-1].role in ("month", "quarter", "week") and not request.time_labels
                if not (is_month and monotonicity < 0.5 and next(self.finder.iter_instants(), None)):
                    scored_chains.append(((monotonicity, len(chain)), chain))
        return max(scored_chains, key=lambda scored_chain: scored_chain[0], default=(None, None))[1]

    def list_labeled_chains(self) -> list[Chain]:
        """Return the chains whose labels match, such as "end_date" and "end_time"."""
        chains: list[Chain] = []
        has_clock = bool(self.list_candidates(("time_of_day",)))
        for leading_candidate in self.list_candidates(_LEADING_ROLES if has_clock else ("year",)):
            chain = [leading_candidate]
            while matches := [
                candidate
                for candidate in self.list_finer_candidates(chain)
                if have_matching_labels(leading_candidate, candidate) and candidate.has_typical_range
            ]:
                chain.append(matches[0])
            if len(chain) > 1:
                chains.append(chain)
        return chains

    def find_companions(self, chain: Chain) -> list[PartCandidate]:
        """Return the other times of day that are always before, or always after, that of `chain`."""
        clock = chain[-1]
        if clock.role != "time_of_day":
            return []
        companions = []
        for candidate in self.list_candidates(("time_of_day",)):
            increasing_fraction = _compute_later_fraction(candidate, clock)
            if (
                candidate.has_typical_range
                and max(increasing_fraction, 1 - increasing_fraction) >= _MIN_AGREEMENT
            ):
                companions.append(candidate)
        return companions

    def try_select_chain(self, chain: Chain) -> bool:
        """Reserve the columns of `chain`, unless one is already reserved."""
        labels = {candidate.label for candidate in chain}
        if labels & self.used_labels:
            return False
        self.used_labels |= labels
        return True


def _compute_later_fraction(candidate: PartCandidate, clock: PartCandidate) -> float:
    """Return the fraction of the rows in which the time of day `candidate` is later than `clock`."""
    is_comparable = (clock.numbers != MISSING) & (candidate.numbers != MISSING)
    return compute_increasing_fraction(candidate.numbers[is_comparable] - clock.numbers[is_comparable])


def find_composite_times(request: TransformRequest) -> list[CompositeTime]:
    """Return the time of the series, other dates in three columns, and pairs such as a start and an end."""
    if len(request.columns) < 2:
        return []
    search = _ChainSearch(request)
    calendar_dates = search.list_calendar_dates()
    is_declared = len(request.time_labels) > 1
    series_time = search.assign_declared_roles() if is_declared else search.find_series_time(calendar_dates)
    chains = [series_time] if series_time and search.try_select_chain(series_time) else []

    labeled_chains = search.list_labeled_chains()
    role_sequences = [[candidate.role for candidate in chain] for chain in (*chains, *labeled_chains)]
    paired_chains = [
        chain for chain in labeled_chains if role_sequences.count([candidate.role for candidate in chain]) > 1
    ]
    for chain in (*paired_chains, *calendar_dates):
        if not search.is_derived(chain) and search.try_select_chain(chain):
            chains.append(chain)

    transforms = []
    for chain in chains:
        companions = search.find_companions(chain)
        search.try_select_chain(companions)
        transforms.append(_build_transform(request, chain, companions))
    return transforms


def _find_nullable_parts(request: TransformRequest, chain: Chain) -> list[int]:
    """Return the parts that enough entities lack in rows with the first part."""
    nullable_parts = []
    for index, candidate in enumerate(chain[1:], 1):
        is_lacking = (candidate.numbers == MISSING) & (chain[0].numbers != MISSING)
        if is_lacking.any() and request.make_profile(pd.Series(is_lacking)).is_common.all():
            nullable_parts.append(index)
    return nullable_parts


def _find_allowed_numbers(request: TransformRequest, candidate: PartCandidate) -> tuple[int, ...]:
    """Return the numbers of the last part if they are few and all common."""
    numbers = candidate.distinct_numbers
    if len(numbers) > _MAX_ALLOWED_NUMBERS or (candidate.role == "day" and numbers[-1] > _MIN_MONTH_LENGTH):
        return ()
    profile = request.make_profile(
        pd.Series(candidate.numbers, dtype="Int64").mask(candidate.numbers == MISSING)
    )
    is_repeated = profile.row_counts.min() > 1
    return tuple(numbers.tolist()) if is_repeated and profile.is_common.all() else ()


def _build_transform(request: TransformRequest, chain: Chain, companions: Chain) -> CompositeTime:
    sources = [*chain, *companions]
    for candidate in sources:
        if candidate.part.codec is not None and candidate.fit is not None:
            candidate.fit.emit_warnings()
    names = [get_label_name(candidate.label) for candidate in chain]
    nullable_parts = _find_nullable_parts(request, chain)
    output_names = [
        " & ".join(names),
        *(" & ".join([*names[:-1], get_label_name(companion.label)]) for companion in companions),
        *(f"{names[index]} [missing]" for index in nullable_parts),
    ]
    instants = combine_chain(chain)
    return CompositeTime(
        request.table_name,
        tuple(pack_scalar(candidate.label) for candidate in sources),
        tuple(DtypeSpec.from_series(request.columns[candidate.label]) for candidate in sources),
        tuple(request.make_label(chain[0].label, name) for name in output_names),
        parts=tuple(candidate.part for candidate in chain),
        companions=tuple(companion.part for companion in companions),
        is_companion_later=tuple(
            _compute_later_fraction(companion, chain[-1]) > 0.5 for companion in companions
        ),
        nullable_parts=tuple(nullable_parts),
        allowed_numbers=_find_allowed_numbers(request, chain[-1]),
        has_ties=Refinement.from_rows(instants, instants, request.entity_indices).count_ties() > 0,
    )
