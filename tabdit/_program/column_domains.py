"""Restrict a column to a list or a range of cells, for one sampling call.

The restriction becomes a rule of the column's step, so constraint propagation carries it to the columns that
are generated earlier. Where it still conflicts with another rule, it takes precedence.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import asdict, replace

from tabdit._program.arrays import Array
from tabdit._program.bounds import CellRestrictions
from tabdit._program.cells import MAX_ABS_CELL, MISSING, RowContext
from tabdit._program.executor import PRESENCE_FINITE, ColumnStep
from tabdit._program.expressions import Constant
from tabdit._program.model_spec import ModelSpec
from tabdit._program.queries import FieldCallback, FieldQuery
from tabdit._program.rule import Rule
from tabdit._program.value_sets import ValuesByKey


class ColumnDomain(Struct, frozen=True):
    """The finite cells from `low` to `high` inclusive or, if there are any, only the `listed_cells`."""

    low: int
    high: int
    listed_cells: tuple[int, ...] = ()  # ascending
    allows_missing: bool = False

    def contains_cells(self, cells: Array) -> Array:
        is_inside = (self.low <= cells) & (cells <= self.high)
        if self.listed_cells:
            is_inside &= np.isin(cells, self.listed_cells)
        return is_inside | ((cells == MISSING) & self.allows_missing)

    def find_nearest_cells(self, cells: Array) -> Array:
        """Return the finite cell of the domain that is nearest to each of `cells`."""
        cells = cells.clip(self.low, self.high)
        if not self.listed_cells:
            return cells
        listed_cells = np.array(self.listed_cells)
        midpoints = listed_cells[:-1] + np.diff(listed_cells) // 2
        return listed_cells[midpoints.searchsorted(cells)]

    def make_rule(self, column: int) -> Rule:
        return Rule(
            "",
            column,
            low=Constant(self.low) if self.low > -MAX_ABS_CELL else None,
            high=Constant(self.high) if self.high < MAX_ABS_CELL else None,
            required_presence=None if self.allows_missing else Constant(1),
            allowed_values=ValuesByKey(Constant(0), (0,), (self.listed_cells,))
            if self.listed_cells
            else None,
        )


class RestrictedStep(ColumnStep, frozen=True, kw_only=True):
    """A step whose cell always lies in `domain`. Its first rule states that. It is never saved."""

    domain: ColumnDomain

    @classmethod
    def from_step(cls, step: ColumnStep, domain: ColumnDomain) -> "RestrictedStep":
        rules = (domain.make_rule(step.column), *step.rules)
        extended_step = replace(step, rules=rules, flag_fields=(None, *step.flag_fields))
        return cls(**asdict(extended_step), domain=domain)

    def fill_cell(
        self, context: RowContext, is_observed: Array, callback: FieldCallback, *args: Any, **options: Any
    ) -> Array:
        def exclude_infinities(query: FieldQuery) -> Array:
            if query.field == self.presence_field:
                query = dataclasses.replace(query, high=query.high.clip(max=PRESENCE_FINITE))
            return callback(query)

        # A series rule, such as the parent's total, can prescribe a cell outside the domain.
        self._move_into_domain(context, is_observed)
        exceeds_limit = super().fill_cell(context, is_observed, exclude_infinities, *args, **options)
        self._move_into_domain(context, ~is_observed)
        return exceeds_limit

    def compute_bounds(self, *args: Any, **options: Any) -> CellRestrictions:
        restrictions = super().compute_bounds(*args, **options)
        domain = self.domain
        low = restrictions.low.clip(domain.low, domain.high)
        high = restrictions.high.clip(domain.low, domain.high)
        if domain.listed_cells:
            listed_cells = np.array(domain.listed_cells)
            is_empty = listed_cells.searchsorted(low) == listed_cells.searchsorted(high, side="right")
            low = np.where(is_empty, domain.find_nearest_cells(low), low)
            high = np.where(is_empty, low, high)
        presence = restrictions.required_presence if domain.allows_missing else np.ones_like(low)
        return restrictions._replace(low=low, high=high, required_presence=presence)

    def _move_into_domain(self, context: RowContext, is_selected: Array) -> None:
        cells = context.row[:, self.column]
        is_outside = is_selected & ~self.domain.contains_cells(cells)
        cells[is_outside] = self.domain.find_nearest_cells(cells[is_outside])


def restrict_spec(spec: ModelSpec, domains: Mapping[int, ColumnDomain]) -> ModelSpec:
    """Return a copy of `spec` that generates only cells of `domains`, which are keyed by column."""
    steps = tuple(
        RestrictedStep.from_step(step, domains[step.column]) if step.column in domains else step
        for step in spec.program.steps
    )
    # Rescaling a finished series would move its cells out of the domain.
    scalings = tuple(scaling for scaling in spec.scalings if scaling.column not in domains)
    return replace(spec, program=replace(spec.program, steps=steps), scalings=scalings)
