"""Sample independent rows that satisfy conditions, by rejection sampling with the decoder alone.

Candidates satisfy the conditions and the rules by construction. Their earlier columns know nothing of the
conditions, so a candidate is accepted in proportion to its likelihood over its probability as a candidate.
"""

import copy
from collections.abc import Callable, Mapping
from itertools import count

import numpy as np
import torch

from tabdit._data.encoded import EncodedTable
from tabdit._nn.imputer.featurizer import ImputerFeaturizer
from tabdit._nn.inputs import make_parent_tensors
from tabdit._nn.model import TableModel
from tabdit._nn.random import derive_seeds
from tabdit._nn.torch_state import use_torch_defaults
from tabdit._program.cell_filters import CellFilter
from tabdit._program.cells import MISSING, UNKNOWN, RowContext, is_finite
from tabdit._program.column_domains import ColumnDomain, RestrictedStep, restrict_spec
from tabdit._program.executor import ColumnStep
from tabdit._program.propagation.propagator import ConstraintPropagator
from tabdit._program.queries import CellCondition, FieldQuery
from tabdit._program.value_sets import find_cell_indices
from tabdit._sampling.autoregressive.recurrent_sampler import RecurrentFieldSampler
from tabdit._sampling.autoregressive.row_loop import GenerationRequest, generate_series_cells
from tabdit._sampling.cell_scores import compute_cell_scores
from tabdit._sampling.field_scores import compute_field_scores
from tabdit._sampling.generation import SamplingOptions, sample_series
from tabdit._sampling.pilot_cells import is_pilot_final
from tabdit._sampling.replay import has_recurrent_decoder, make_latent_free_sampler
from tabdit._sampling.violations import find_violating_cells

_BATCH_SIZE = 4096
# Weights are truncated at this rank in the first batch, which bounds the candidates per accepted row.
_TRUNCATION_RANK = 8


@use_torch_defaults()
@torch.inference_mode()
def sample_conditional_rows(
    model: TableModel, fixed_cells: np.ndarray, domains: Mapping[int, ColumnDomain], row_count: int, seed: int
) -> np.ndarray:
    """Return (row_count, columns) cells that have the (columns,) `fixed_cells` and lie in `domains`."""
    rng = np.random.default_rng(seed)
    propose_rows = _propose_restricted_rows if has_recurrent_decoder(model) else _propose_unrestricted_rows
    fixed_cells = model.spec.program.mask_invalid_missing(fixed_cells)
    batches = []
    accepted_count = 0
    for batch_index in count():
        cells, log_weights, is_valid = propose_rows(model, fixed_cells, domains, rng)
        if batch_index == 0:
            # If no candidate satisfies the rules, the conditions take precedence over them.
            requires_validity = bool(is_valid.any())
            eligible_weights = log_weights[is_valid | (not requires_validity)]
            max_log_weight = np.sort(eligible_weights)[-_TRUNCATION_RANK:][0]
        is_accepted = -rng.exponential(size=len(cells)) <= log_weights - max_log_weight
        batches.append(cells[is_accepted & (is_valid | (not requires_validity))])
        accepted_count += len(batches[-1])
        if accepted_count >= row_count:
            break
    return np.concatenate(batches)[:row_count]


def _propose_restricted_rows(
    model: TableModel, fixed_cells: np.ndarray, domains: Mapping[int, ColumnDomain], rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return (batch, columns) candidates, their (batch,) log weights, and where they satisfy the rules."""
    spec = restrict_spec(model.spec, domains)
    candidates = ImputerFeaturizer(spec).candidates
    observed_cells = np.tile(fixed_cells, (_BATCH_SIZE, 1))
    for step in spec.program.steps:
        if isinstance(step, RestrictedStep) and is_pilot_final(step, candidates, time_column=None):
            can_be_missing = step.domain.allows_missing and step.presence_field is not None
            choices = [*step.domain.listed_cells, *[MISSING] * can_be_missing]
            observed_cells[:, step.column] = rng.choice(choices, _BATCH_SIZE)

    request = _make_row_request(model, observed_cells, rng)
    lengths = request.max_lengths
    propagator = ConstraintPropagator(
        spec.program, observed_cells, lengths, request.parent_cells, candidates, is_imputing=False
    )

    def propagate_rules(position: int, context: RowContext) -> Callable[[ColumnStep], CellCondition]:
        return lambda step: _compute_condition(propagator, step.column, context, candidates.get(step.column))

    sampler = _ProposalScorer(make_latent_free_sampler(model, request))
    _, cells = generate_series_cells(sampler, spec, request, propagate_rules)
    table = EncodedTable.from_rows(cells)
    log_likelihoods = compute_cell_scores(model, table, is_finite(cells)).sum(axis=1)
    is_valid = ~find_violating_cells(model.spec, table).any(axis=1)
    return cells, log_likelihoods - sampler.log_probabilities, is_valid


def _propose_unrestricted_rows(
    model: TableModel, fixed_cells: np.ndarray, domains: Mapping[int, ColumnDomain], rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The counterpart of `_propose_restricted_rows` for a network that gives no probabilities."""
    options = SamplingOptions(int(rng.integers(2**62)))
    _, cells = sample_series(model, np.zeros((_BATCH_SIZE, 0), np.int64), np.arange(_BATCH_SIZE), options)
    is_valid = ((cells == fixed_cells) | (fixed_cells == UNKNOWN)).all(axis=1)
    for column, domain in domains.items():
        is_valid &= domain.contains_cells(cells[:, column])
    if not is_valid.any():
        raise ValueError(
            f"None of {_BATCH_SIZE:,} sampled parents satisfies where, and a model with epsilon or the "
            "paper's preset can only filter its samples. Widen the conditions, or fit with the defaults."
        )
    return cells, np.zeros(_BATCH_SIZE), is_valid


def _make_row_request(
    model: TableModel, observed_cells: np.ndarray, rng: np.random.Generator
) -> GenerationRequest:
    """Return the request for one series of one row for each of the (rows, columns) `observed_cells`."""
    device = next(model.parameters()).device
    row_count = len(observed_cells)
    lengths = np.ones(row_count, np.int64)
    parent_cells = np.zeros((row_count, 0), np.int64)
    return GenerationRequest(
        seeds=derive_seeds(torch.arange(row_count, device=device), int(rng.integers(2**62))),
        min_lengths=lengths,
        max_lengths=lengths,
        parents=make_parent_tensors(model.spec, parent_cells, device),
        parent_cells=parent_cells,
        observed_cells=observed_cells[:, None],
        is_open_ended=False,
    )


def _compute_condition(
    propagator: ConstraintPropagator, column: int, context: RowContext, candidates: np.ndarray | None
) -> CellCondition:
    """Return the cells that the later columns leave to `column`, which has `candidates` if they are few."""
    domain = propagator.compute_domain(column, context, np.arange(len(context.row)))
    condition = CellCondition(domain.low, domain.high, domain.required_presence, filters=domain.filters)
    if domain.is_allowed is not None and candidates is not None:
        is_allowed = np.pad(domain.is_allowed, ((0, 0), (0, 1)))

        def contains_cells(rows: np.ndarray, cells: np.ndarray) -> np.ndarray:
            return is_allowed[rows[:, None], find_cell_indices(candidates, cells)]

        condition.filters += (CellFilter(contains_cells, candidates),)
    return condition


class _ProposalScorer:
    """A `FieldSampler` of single rows that sums the log probabilities of the codes that it samples."""

    def __init__(self, sampler: RecurrentFieldSampler) -> None:
        self.sampler = sampler

    def start_row(self, position: int, series_count: int) -> None:
        self.log_probabilities = np.zeros(series_count)
        self.sampler.start_row(position, series_count)

    def sample_field(self, query: FieldQuery) -> np.ndarray:
        # Sampling replaces the state by one that includes this field.
        earlier_sampler = copy.copy(self.sampler)
        codes = self.sampler.sample_field(query)
        sampled_codes = np.where(query.is_observed, UNKNOWN, codes)
        self.log_probabilities += compute_field_scores(earlier_sampler, query, sampled_codes)
        return codes

    def finish_row(self) -> None:
        self.sampler.finish_row()
