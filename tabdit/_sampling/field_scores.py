"""The log-likelihood of a field's codes, which is finite even for those that the decoder cannot generate."""

import numpy as np

from tabdit._nn.decoder.history import MASKED_LOGIT
from tabdit._program.cells import is_finite
from tabdit._program.queries import FieldQuery, clip_bounds
from tabdit._program.vocabulary import Vocabulary
from tabdit._sampling.autoregressive.recurrent_sampler import RecurrentFieldSampler

# The maximum log-likelihood of a cell that a rule, a bound or the vocabulary excludes.
EXCLUDED_LOG_LIKELIHOOD = -25.0
# Beyond a bound, the likelihood falls with this power of the distance.
_TAIL_EXPONENT = 2


def compute_field_scores(sampler: RecurrentFieldSampler, query: FieldQuery, codes: np.ndarray) -> np.ndarray:
    """Return the (batch,) log-likelihoods of the (batch,) `codes`, which are 0 where those are UNKNOWN.

    Call it before `sampler` has recorded the field of `query`.
    """
    field = sampler.spec.fields[query.field]
    scores = np.zeros(len(codes))
    if field.role == "view":
        return scores
    vocabulary = field.vocabulary
    is_active = is_finite(codes)
    low, high = clip_bounds(query.low, query.high, (vocabulary.low, vocabulary.high))
    codes = np.where(is_active, codes, low)
    distances = np.abs(codes - codes.clip(low, high))
    tokens = np.minimum(vocabulary.to_tokens(codes), vocabulary.size - 1)
    token_offsets = codes - vocabulary.token_starts[tokens]
    has_token = (token_offsets >= 0) & (token_offsets < vocabulary.token_widths[tokens])
    is_sampled = is_active & (distances == 0) & (low < high)

    is_excluded = distances > 0
    head = sampler.heads[query.field]
    if head is not None and (is_predicted := is_sampled & has_token).any():
        code_tensor = sampler.to_tensor(codes)
        token_tensor = sampler.to_tensor(tokens)
        for chunk_mask, head_input in sampler.iter_head_inputs(query, is_predicted):
            likelihoods = head.predict_distribution(head_input).compute_log_likelihoods(
                code_tensor, token_tensor
            )
            scores[chunk_mask] = likelihoods.cpu().numpy()
        is_excluded |= ~(scores > MASKED_LOGIT / 2)
    if not vocabulary.is_ordered:
        is_excluded |= is_sampled & ~has_token
        return np.where(is_excluded, EXCLUDED_LOG_LIKELIHOOD, scores.clip(max=0))
    scores[is_sampled & ~has_token] = _compute_gap_score(vocabulary)
    return np.where(is_excluded, _compute_tail_scores(vocabulary, distances), scores.clip(max=0))


def _count_codes(vocabulary: Vocabulary) -> float:
    return float(vocabulary.high - vocabulary.low + 1)


def _compute_gap_score(vocabulary: Vocabulary) -> float:
    """Return the log-likelihood of a number between the bins: one more row, uniform over the whole range."""
    return -float(np.log((sum(vocabulary.token_counts) + 1) * _count_codes(vocabulary)))


def _compute_tail_scores(vocabulary: Vocabulary, distances: np.ndarray) -> np.ndarray:
    """Return the log-likelihoods of numbers at the (batch,) `distances` beyond their bounds."""
    code_count = _count_codes(vocabulary)
    return EXCLUDED_LOG_LIKELIHOOD - np.log(code_count) - _TAIL_EXPONENT * np.log1p(distances / code_count)
