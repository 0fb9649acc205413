"""Limits on the output size of one call, and on the size of a sampling batch."""

from collections.abc import Iterator

import numpy as np
import torch

from tabdit._nn.model import TableModel
from tabdit._program.model_spec import ModelSpec
from tabdit._sampling.autoregressive.cache import compute_cache_capacity

MAX_ENTITIES = 100_000_000
MAX_LENGTH = 10_000_000
MAX_CELLS = 4_000_000_000
_MAX_BATCH_SERIES = 4096
# Memory limits of a batch: latent rows, fields in the decoder's cache, and the logits of one field.
_MAX_BATCH_ROWS = 2_000_000
_MAX_BATCH_FIELDS = 4_000_000
_MAX_BATCH_LOGITS = 8_000_000
# A GPU spends its time on kernel launches unless batches are larger. The limits grow with its memory, by a
# factor of 1 for each of these bytes.
_GPU_BYTES_PER_BATCH_SCALE = 2**31


def estimate_series_length(spec: ModelSpec, length: int | None) -> float:
    """Return the requested `length`, or else an upper estimate of the mean length of a sampled series."""
    classes = spec.length_classes
    return length or float(np.average(classes.max_lengths, weights=classes.series_counts))


def check_output_size(spec: ModelSpec, series_count: int, length: int | None) -> None:
    row_count = series_count * estimate_series_length(spec, length)
    column_count = len(spec.program.steps) + 1  # with the key
    if row_count * column_count > MAX_CELLS:
        raise ValueError(
            f"{series_count:,} series would have about {row_count:,.0f} rows, but one call generates at most "
            f"{MAX_CELLS:,} cells. Request fewer series per call, or use sample_batches."
        )


def get_batch_scale(device: torch.device) -> int:
    """Return the factor on the batch sizes that suit a CPU."""
    if device.type != "cuda":
        return 1
    return max(torch.cuda.get_device_properties(device).total_memory // _GPU_BYTES_PER_BATCH_SCALE, 1)


def get_max_batch_series(spec: ModelSpec, *, is_conditional: bool = True) -> int:
    """Return the maximum number of rows for which one field is sampled at once."""
    # Conditioning computes the likelihood of every token, even if the field's softmax has two levels.
    max_token_count = max(
        field.vocabulary.size if is_conditional else field.logit_count for field in spec.fields
    )
    return min(_MAX_BATCH_SERIES, _MAX_BATCH_LOGITS // max_token_count)


def iter_batches_by_length(
    model: TableModel, max_lengths: np.ndarray, replica_count: int = 1, *, is_conditional: bool = True
) -> Iterator[np.ndarray]:
    """Yield the indices of the nonzero (series,) `max_lengths`, longest first, in batches.

    A batch stays within the memory limits when it is tiled `replica_count` times.
    """
    device = next(model.parameters()).device
    scale = get_batch_scale(device)
    # On a GPU, a static row selection computes the full softmax of each field.
    is_conditional |= device.type == "cuda"
    queue = np.argsort(-max_lengths, kind="stable")[: np.count_nonzero(max_lengths)]
    while len(queue):
        row_count = int(max_lengths[queue[0]])
        cached_field_count = compute_cache_capacity(model.config.window, row_count) * len(model.spec.fields)
        max_series_count = scale * min(
            get_max_batch_series(model.spec, is_conditional=is_conditional),
            _MAX_BATCH_ROWS // row_count,
            _MAX_BATCH_FIELDS // cached_field_count,
        )
        batch_size = max(max_series_count // replica_count, 1)
        yield queue[:batch_size]
        queue = queue[batch_size:]
