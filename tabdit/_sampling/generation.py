"""Generate the cells of series from the cells of their parents, in batches."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from tabdit._nn.inputs import ParentFeatures, make_parent_tensors
from tabdit._nn.model import TableModel
from tabdit._nn.random import derive_seeds, generate_random_bits, sample_categorical, to_uniform
from tabdit._nn.torch_state import use_torch_defaults
from tabdit._program.cells import UNKNOWN
from tabdit._program.model_spec import ModelSpec
from tabdit._program.segments import Segments
from tabdit._sampling.autoregressive.row_loop import (
    Conditioner,
    GenerationRequest,
    RowBuffer,
    generate_series_cells,
)
from tabdit._sampling.capacity import iter_batches_by_length
from tabdit._sampling.conditioning import LikelihoodConditioner
from tabdit._sampling.dense_columns import sample_dense_columns
from tabdit._sampling.latents import make_field_sampler
from tabdit._sampling.replay import has_recurrent_decoder
from tabdit._sampling.series.constraint import SeriesConstraint
from tabdit._sampling.series.enforcer import SeriesRuleEnforcer
from tabdit._sampling.series.lengths import compute_parent_counts, restrict_length_ranges
from tabdit._sampling.splicing import generate_spliced_series, should_splice

# A stream of a series' seed. See latents.py for the others.
_LENGTH_STREAM = -2

# The (batch,) output index of each series in a request, and the request.
IndexedRequest = tuple[np.ndarray, GenerationRequest]


@dataclass
class SamplingOptions:
    seed: int
    guidance: float | None = None
    sampling_steps: int | None = None
    length: int | None = None
    start: int | None = None  # the time of each first row, as a cell
    where: np.ndarray | None = None  # (columns,) cells that every row has; UNKNOWN for those to sample
    end: int | None = None  # the latest time of any row, as a cell; `sample_period` applies it


def generate_request(
    model: TableModel,
    request: GenerationRequest,
    *,
    is_conditional: bool,
    step_count: int = 1,
    guidance: float = 1.0,
    constraint: SeriesConstraint | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (batch,) lengths and the (rows, columns) cells. `constraint` adds to the series rules.

    With `is_conditional`, the imputer reweights each cell by the observed cells that follow it: those of the
    same row, and in a forecast also those of later rows. `step_count` and `guidance` apply to the DiT.
    """
    has_observer = constraint is not None or bool(model.spec.series_rules)
    if not (is_conditional or has_observer) and _should_use_tensors(model, request):
        request = replace(request, uses_tensors=True)
    sampler = make_field_sampler(model, request, step_count, guidance)
    conditioner: Conditioner | None = None
    if is_conditional:
        conditioner = LikelihoodConditioner(model, request, uses_later_rows=request.prefix is not None)
    if not has_observer:
        return generate_series_cells(sampler, model.spec, request, conditioner)
    enforcer = SeriesRuleEnforcer(model, request, conditioner)
    if constraint is not None:
        enforcer.constraints.append(constraint)
    return generate_series_cells(sampler, model.spec, request, enforcer, enforcer)


def _should_use_tensors(model: TableModel, request: GenerationRequest) -> bool:
    return (
        request.seeds.is_cuda
        and request.replica_count == 1
        and has_recurrent_decoder(model)
        and not model.spec.program.searches_allowed_cells
    )


def generate_batches(
    model: TableModel,
    requests: Iterable[IndexedRequest],
    series_count: int,
    *,
    is_conditional: bool,
    step_count: int = 1,
    guidance: float = 1.0,
) -> tuple[np.ndarray, np.ndarray]:
    """Run `requests`, and return the (series_count,) lengths and the (rows, columns) cells in order."""
    buffer = RowBuffer(series_count, len(model.spec.program.steps))

    def generate(
        request: GenerationRequest, constraint: SeriesConstraint | None
    ) -> tuple[np.ndarray, np.ndarray]:
        return generate_request(
            model,
            request,
            is_conditional=is_conditional,
            step_count=step_count,
            guidance=guidance,
            constraint=constraint,
        )

    for series_indices, request in requests:
        if request.prefix is None and not is_conditional and should_splice(model.spec, request):
            lengths, cells = generate_spliced_series(model.spec, request, generate)
        else:
            lengths, cells = generate(request, None)
        buffer.add_rows(Segments(lengths).repeat_values(series_indices), cells)
    return buffer.collect_sorted_rows()


@use_torch_defaults()
@torch.inference_mode()
def sample_series(
    model: TableModel, parent_cells: np.ndarray, key_hashes: np.ndarray, options: SamplingOptions
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (parents,) series lengths, and the (rows, columns) cells in the order of the parents.

    `parent_cells` is (parents, parent columns). The (parents,) `key_hashes` seed each series separately.
    """
    lengths, cells = generate_batches(
        model,
        _iter_requests(model, parent_cells, key_hashes, options),
        len(key_hashes),
        is_conditional=options.where is not None,
        step_count=options.sampling_steps or model.config.sampling_steps,
        guidance=model.config.guidance if options.guidance is None else options.guidance,
    )
    if options.where is None:
        sample_dense_columns(model, lengths, cells, parent_cells, key_hashes, options.seed)
    for scaling in model.spec.scalings:
        scaling.rescale_cells(cells, Segments(lengths).indices)
    return lengths, cells


def _iter_requests(
    model: TableModel, parent_cells: np.ndarray, key_hashes: np.ndarray, options: SamplingOptions
) -> Iterator[IndexedRequest]:
    spec = model.spec
    device = next(model.parameters()).device
    parents = make_parent_tensors(spec, parent_cells, device)
    seeds = derive_seeds(torch.tensor(key_hashes, device=device), options.seed)
    min_lengths, max_lengths = sample_length_ranges(model, parent_cells, parents, seeds, options.length)
    # `length` takes precedence over the parents' aggregates, unless a parent states that same length.
    matches_parent = np.ones(len(seeds), bool)
    if options.length is not None:
        matches_parent = compute_parent_counts(spec, parent_cells) == options.length
    exceeds_training_length = max_lengths > spec.length_classes.max_lengths[-1]
    iter_batches = partial(iter_batches_by_length, model, is_conditional=options.where is not None)
    batches = chain(
        iter_batches(max_lengths * exceeds_training_length),
        iter_batches(max_lengths * ~exceeds_training_length),
    )
    for series in batches:
        device_series = torch.as_tensor(series, device=device)
        observed_rows = _make_observed_rows(spec, options, int(max_lengths[series[0]]))
        request = GenerationRequest(
            seeds=seeds[device_series],
            min_lengths=min_lengths[series],
            max_lengths=max_lengths[series],
            parents=parents[device_series],
            parent_cells=parent_cells[series],
            observed_cells=np.broadcast_to(observed_rows, (len(series), *observed_rows.shape)),
            is_open_ended=options.length is not None or options.start is not None,
            is_position_free=spec.is_position_free or bool(exceeds_training_length[series[0]]),
            matches_parent=matches_parent[series],
        )
        yield series, request


def sample_length_ranges(
    model: TableModel, parent_cells: np.ndarray, parents: ParentFeatures, seeds: Tensor, length: int | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return each series' minimum and maximum length: `length`, or the range of a sampled length class."""
    if length is not None:
        lengths = np.full(len(seeds), length)
        return lengths, lengths
    probabilities = model.length_model(parents).softmax(-1)
    uniforms = to_uniform(generate_random_bits(derive_seeds(seeds, _LENGTH_STREAM), 2))
    length_classes = sample_categorical(probabilities, uniforms[:, :1])
    length_ranges = model.spec.length_classes.get_length_ranges(length_classes.cpu().numpy())
    if not model.spec.series_rules:
        return length_ranges
    return restrict_length_ranges(model.spec, parent_cells, length_ranges, uniforms[:, 1].cpu().numpy())


def _make_observed_rows(spec: ModelSpec, options: SamplingOptions, row_count: int) -> np.ndarray:
    """Return the (leading rows, columns) cells that `options.where` and `options.start` prescribe."""
    if options.where is None:
        observed_rows = np.full((1, len(spec.program.steps)), UNKNOWN)
    else:
        observed_rows = np.tile(spec.program.mask_invalid_missing(options.where), (row_count, 1))
    if options.start is not None:
        observed_rows[0, spec.program.time_column] = options.start
    return observed_rows
