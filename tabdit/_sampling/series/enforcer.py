"""Combine the constraints of a request's series rules with the conditioning on observed cells."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from tabdit._nn.model import TableModel
from tabdit._nn.random import derive_seeds, generate_random_bits
from tabdit._program.cells import UNKNOWN, RowContext, is_finite
from tabdit._program.executor import ColumnStep
from tabdit._program.model_spec import ModelSpec
from tabdit._program.queries import CellCondition, FieldQuery
from tabdit._program.series_rules import ConditionalConstant, UniqueKey
from tabdit._sampling.autoregressive.row_loop import Conditioner, GenerationRequest
from tabdit._sampling.conditioning import LikelihoodConditioner
from tabdit._sampling.series.aggregates import AggregateConstraint
from tabdit._sampling.series.conditional_constants import ConstantConstraint
from tabdit._sampling.series.constraint import SeriesConstraint, merge_conditions
from tabdit._sampling.series.terminal_states import TerminalStateConstraint, make_state_graph
from tabdit._sampling.series.time_pacing import TimePacingConstraint
from tabdit._sampling.series.uniqueness import UniquenessConstraint

# A stream of a series' seed. See latents.py for the others.
_EXTREMUM_POSITION_STREAM = -4


class SeriesRuleEnforcer:
    """The `SeriesObserver` of one request, and a `Conditioner` that wraps that of its observed cells."""

    def __init__(
        self, model: TableModel, request: GenerationRequest, conditioner: Conditioner | None
    ) -> None:
        self.model = model
        self.request = request
        self.conditioner = conditioner
        self.constraints = list(_iter_constraints(model.spec, request))

    def __call__(self, position: int, context: RowContext) -> Callable[[ColumnStep], CellCondition | None]:
        """Write the row's prescribed cells into `context`, and return the function that gives conditions."""
        original_cells = context.row.copy()
        for constraint in self.constraints:
            constraint.prescribe_cells(position, context)
        if self.conditioner is not None:
            get_observed_condition = self.conditioner(position, context)
        else:
            get_observed_condition = self._condition_on_prescribed_cells(
                context, context.row != original_cells
            )

        def get_condition(step: ColumnStep) -> CellCondition | None:
            condition = get_observed_condition(step)
            for constraint in self.constraints:
                condition = merge_conditions(condition, constraint.compute_condition(step, position, context))
            return condition

        return get_condition

    def record_row(self, position: int, context: RowContext, is_valid: np.ndarray) -> np.ndarray:
        for constraint in self.constraints:
            is_valid = constraint.record_row(position, context, is_valid)
        return is_valid

    def restrict_end_query(self, query: FieldQuery, position: int, context: RowContext) -> None:
        for constraint in self.constraints:
            constraint.restrict_end_query(query, position, context)

    def _condition_on_prescribed_cells(
        self, context: RowContext, is_prescribed: np.ndarray
    ) -> Callable[[ColumnStep], CellCondition | None]:
        """Condition the cells that are sampled before those in the (rows, columns) mask `is_prescribed`."""
        later_columns = [step.column for step in self.model.spec.program.steps[1:]]
        has_evidence = is_prescribed[:, later_columns].any(axis=1)
        if not (self.model.config.foresight and has_evidence.any()):
            return lambda _: None
        # Each row with a prescribed cell is a series of length 1, and the other series are empty.
        row_request = replace(
            self.request,
            max_lengths=has_evidence.astype(np.int64),
            observed_cells=context.row[:, None].copy(),
        )
        return LikelihoodConditioner(self.model, row_request, uses_later_rows=False)(0, context)


def _iter_constraints(spec: ModelSpec, request: GenerationRequest) -> Iterator[SeriesConstraint]:
    """Yield the constraints in order of priority."""
    is_paced = np.zeros(len(request.seeds), bool)
    if graph := make_state_graph(spec):
        min_lengths = request.min_lengths
        if request.prefix is not None:
            # A forecast need not reach the end of its series, and stops early if it does.
            graph.is_required = False
            graph.is_final[:] = True
            if not request.should_force_length:
                min_lengths = request.prefix.lengths
        is_paced |= graph.is_required
        yield TerminalStateConstraint(graph, min_lengths, request.max_lengths)
    for rule in spec.series_rules:
        if isinstance(rule, UniqueKey):
            yield UniquenessConstraint(rule, spec, request)
        elif isinstance(rule, ConditionalConstant):
            yield ConstantConstraint(rule, request)

    last_times = np.full(len(is_paced), UNKNOWN)
    if request.matches_parent is not None:
        for rule in spec.parent_aggregates:
            targets = rule.compute_values(request.parent_cells)
            if rule.function != "first":
                targets = np.where(request.matches_parent, targets, UNKNOWN)
                is_paced |= is_finite(targets)
            # A column that `where` or `start` sets takes precedence over the parent.
            if rule.column is None or (request.observed_cells[:, 0, rule.column] != UNKNOWN).any():
                continue
            if rule.function == "last" and rule.column == spec.program.time_column:
                last_times = targets
            positions = _choose_prescribed_positions(rule.function, rule.column, request)
            yield AggregateConstraint(rule, spec, targets, request.max_lengths, positions)
    if spec.program.time_column is not None and is_paced.any():
        yield TimePacingConstraint(spec, request, is_paced, last_times)


def _choose_prescribed_positions(function: str, column: int, request: GenerationRequest) -> np.ndarray:
    """Return the (batch,) position of the row whose cell `function` prescribes."""
    lengths = request.max_lengths
    if function == "first":
        return np.zeros_like(lengths)
    if function in ("sum", "last"):
        return lengths - 1
    seeds = derive_seeds(derive_seeds(request.seeds, _EXTREMUM_POSITION_STREAM), column)
    position_bits, offset_bits = generate_random_bits(seeds, 2).cpu().numpy().T
    minimum_positions = position_bits % lengths
    if function == "minimum":
        return minimum_positions
    return (minimum_positions + 1 + offset_bits % (lengths - 1).clip(min=1)) % lengths
