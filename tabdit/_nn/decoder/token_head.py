"""The distribution of a new code: a first token (an exact value or a bin), followed by digit pairs."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tabdit._nn.decoder.history import MASKED_LOGIT
from tabdit._nn.decoder.row_selection import RowSelection
from tabdit._nn.decoder.student_t import StudentTKernel, add_student_t_logits
from tabdit._nn.embeddings import gather_rows, make_embedding_table
from tabdit._nn.layers import LogitLinear
from tabdit._program.vocabulary import NO_CLUSTER, Vocabulary

# Bin logits are smooth and digit logits pass through a bottleneck, so neither can memorize a training value.
_RBF_COUNT = 16
_RBF_BANDWIDTH = 0.4
_MAX_RBF_EXPONENT = 25
_CLUSTER_LOGIT_SCALE = 3
_DIGIT_BOTTLENECK_SIZE = 3
_DIGIT_WIDTH = 16
_DIGIT_PAIR_BASE = 100
# The powers of ten that fit in int64.
_MAGNITUDE_COUNT = 19
_FLOAT32_EXACT_LIMIT = 2**24

CodeBounds = tuple[Tensor, Tensor]  # (rows,) inclusive low and high


class DigitPair(NamedTuple):
    """A digit pair of the `rows` that have one. Token k covers `unit` codes from start + k * unit."""

    pair_index: int
    rows: RowSelection
    start: Tensor
    unit: Tensor


# Selects (rows,) tokens from (rows, tokens) logits. The DigitPair is None for the first token.
TokenCallback = Callable[[Tensor, DigitPair | None], Tensor]


def make_small_init_linear(
    input_size: int, output_size: int, layer_type: type[nn.Linear] = nn.Linear
) -> nn.Linear:
    """Return an output layer with near-zero weights, so that training starts from the prior."""
    layer = layer_type(input_size, output_size)
    with torch.no_grad():
        layer.weight.mul_(0.1)
        layer.bias.mul_(0.1)
    return layer


class TokenHead(nn.Module):
    log_prior: Tensor  # (tokens,)
    token_starts: Tensor  # (tokens,) each token's first code
    token_widths: Tensor  # (tokens,) each token's number of codes
    token_magnitudes: Tensor  # (tokens,) log10 of the width
    token_edge_scores: Tensor  # (tokens, 2) normal scores
    token_center_scores: Tensor  # (tokens,)
    bin_basis: Tensor  # (basis functions, bins): radial ones, and then an indicator of each cluster
    token_ranges: Tensor  # (2, tokens) start and end codes, relative to code_range[0]
    field_bounds: Tensor  # (2, 1)
    field_bound_log_fractions: Tensor  # (1, tokens)
    digit_pair_values: Tensor  # 0 to 99

    def __init__(self, vocabulary: Vocabulary, width: int) -> None:
        super().__init__()
        self.vocabulary = vocabulary
        basis_count = _RBF_COUNT if vocabulary.bin_starts else 0
        if vocabulary.bin_clusters:
            basis_count += 1 + vocabulary.cluster_count
        output_size = len(vocabulary.exact_values) + basis_count
        self.first_token_projection = make_small_init_linear(width, output_size, LogitLinear)

        # The first digit pair is conditioned on the bin's magnitude, and each other on the pair before it.
        # Uniform digits get no learned logits, which could only memorize training values.
        context_sizes = []
        if vocabulary.digit_pair_count and not vocabulary.has_uniform_digits:
            context_sizes = [_MAGNITUDE_COUNT] + [_DIGIT_PAIR_BASE] * (vocabulary.digit_pair_count - 1)
        # Created even if unused, because the seeded initialization of later layers depends on it.
        bottleneck = nn.Sequential(
            nn.Linear(width, _DIGIT_BOTTLENECK_SIZE), nn.Linear(_DIGIT_BOTTLENECK_SIZE, _DIGIT_WIDTH)
        )
        self.digit_bottleneck = bottleneck if context_sizes else None
        self.digit_tables = nn.ParameterList(
            make_embedding_table(size, _DIGIT_WIDTH, 1.0) for size in context_sizes
        )
        self.digit_heads = nn.ModuleList(
            make_small_init_linear(_DIGIT_WIDTH, _DIGIT_PAIR_BASE) for _ in context_sizes
        )
        self._register_vocabulary_buffers(vocabulary)

    def _register_vocabulary_buffers(self, vocabulary: Vocabulary) -> None:
        starts = torch.tensor(vocabulary.token_starts)
        widths = torch.tensor(vocabulary.token_widths)
        ranges = torch.stack([starts, starts + widths])
        self.code_range = (int(ranges.min()), int(ranges.max()))
        min_code, max_code = self.code_range
        # float32 is several times faster than int64, and exact in a small range.
        range_dtype = torch.float32 if max_code - min_code < _FLOAT32_EXACT_LIMIT else torch.int64

        edge_scores = torch.tensor(vocabulary.token_edge_scores)
        center_scores = edge_scores.mean(-1)
        bin_scores = center_scores[len(vocabulary.exact_values) :]
        rbf_centers = torch.linspace(-3, 3, _RBF_COUNT)[:, None]
        rbf_distances = (bin_scores - rbf_centers) / _RBF_BANDWIDTH
        # Denormal numbers would slow down each matrix product several times.
        bin_basis = 2 * (-rbf_distances.square().clamp(max=_MAX_RBF_EXPONENT)).exp()
        if vocabulary.bin_clusters:
            indicators = F.one_hot(torch.tensor(vocabulary.bin_clusters) - NO_CLUSTER).T
            bin_basis = torch.cat([bin_basis, _CLUSTER_LOGIT_SCALE * indicators])

        buffers = {
            "token_ranges": (ranges - min_code).to(range_dtype),
            "field_bounds": torch.tensor([[vocabulary.low], [vocabulary.high]]),
            "log_prior": torch.tensor(vocabulary.token_counts).log(),
            "token_starts": starts,
            "token_widths": widths,
            "token_magnitudes": widths.log10().round().long(),
            "token_edge_scores": edge_scores,
            "token_center_scores": center_scores,
            "bin_basis": bin_basis,
            "digit_pair_values": torch.arange(float(_DIGIT_PAIR_BASE)),
        }
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer, persistent=False)
        log_fractions = self._compute_log_fractions(*self.field_bounds)
        self.register_buffer("field_bound_log_fractions", log_fractions, persistent=False)

    def compute_first_token_logits(self, hidden: Tensor, kernel: StudentTKernel | None) -> Tensor:
        """Return (rows, tokens) logits from (rows, width) `hidden`, before bounds are applied."""
        logits = self.first_token_projection(hidden)
        if self.vocabulary.bin_starts:
            exact_value_logits, basis_weights = logits.tensor_split([len(self.vocabulary.exact_values)], -1)
            logits = torch.cat([exact_value_logits, basis_weights @ self.bin_basis], -1)
        logits += self.log_prior
        if kernel is None:
            return logits
        offsets = -kernel.location * kernel.inverse_scale
        return add_student_t_logits(
            logits, offsets, kernel.inverse_scale, self.token_center_scores, kernel.tail_exponent
        )

    def find_tokens(self, codes: Tensor) -> Tensor:
        """Return the first token of each of the finite `codes`, or a nearby one if it has none."""
        exact_count = len(self.vocabulary.exact_values)
        codes = codes.contiguous()
        exact_tokens = torch.searchsorted(self.token_starts[1:exact_count], codes, right=True)
        if not self.vocabulary.bin_starts:
            return exact_tokens
        bin_tokens = exact_count + torch.searchsorted(self.token_starts[exact_count + 1 :], codes, right=True)
        is_exact = (self.token_starts[exact_tokens] == codes) & (exact_count > 0)
        return torch.where(is_exact, exact_tokens, bin_tokens)

    def subtract_exact_values(self, masses: Tensor) -> Tensor:
        """Convert the (rows, tokens) `masses` of the tokens' code ranges, which overlap, to disjoint ones."""
        exact_count = len(self.vocabulary.exact_values)
        if not exact_count or not self.vocabulary.bin_starts:
            return masses
        exact_values = self.token_starts[:exact_count]
        bins = exact_count + torch.searchsorted(
            self.token_starts[exact_count + 1 :], exact_values, right=True
        )
        offsets = exact_values - self.token_starts[bins]
        is_in_bin = (offsets >= 0) & (offsets < self.token_widths[bins])
        return masses.index_add(1, bins, masses[:, :exact_count] * is_in_bin, alpha=-1).clamp(min=0)

    def apply_bounds(self, logits: Tensor, bounds: CodeBounds | None) -> Tensor:
        """Truncate the first token's distribution to `bounds`, or to the vocabulary's bounds if None."""
        if bounds is not None:
            return logits + self._compute_log_fractions(*bounds)
        return logits + self.field_bound_log_fractions if self.vocabulary.bin_starts else logits

    def _compute_log_fractions(self, low: Tensor, high: Tensor) -> Tensor:
        """Return the (rows, tokens) log fraction of each token's codes within (rows,) inclusive bounds.

        Without this weight, a truncated bin would concentrate its whole probability next to the bound.
        """
        token_starts, token_ends = self.token_ranges
        overlap_ends = torch.minimum(token_ends, self._to_relative_codes(high + 1))
        overlap_starts = torch.maximum(token_starts, self._to_relative_codes(low))
        overlaps = overlap_ends.sub_(overlap_starts).float()
        # log(0) is several times slower than any other, so tokens without overlap are masked separately.
        log_fractions = overlaps.clamp(min=1).div_(self.token_widths.float()).log_()
        negative_if_excluded = overlaps.clamp_(0, 1).sub_(1)
        return log_fractions.sub_(negative_if_excluded, alpha=MASKED_LOGIT)

    def _to_relative_codes(self, codes: Tensor) -> Tensor:
        """Convert (rows,) `codes` to (rows, 1) values that are comparable with `token_ranges`."""
        return (codes[:, None].clamp(*self.code_range) - self.code_range[0]).to(self.token_ranges.dtype)

    def decode_tokens(
        self,
        logits: Tensor,
        hidden: Tensor,
        kernel: StudentTKernel | None,
        bounds: CodeBounds | None,
        head_rows: RowSelection,
        select_token: TokenCallback,
    ) -> tuple[Tensor, Tensor]:
        """Select tokens within `bounds`, and return the (rows,) start and width of their range of codes.

        `logits` is (rows, tokens), for the first token, and `hidden` is (rows, width).
        """
        first_tokens = select_token(self.apply_bounds(logits, bounds), None)
        starts = self.token_starts.index_select(0, first_tokens)
        widths = self.token_widths.index_select(0, first_tokens)
        if not self.vocabulary.digit_pair_count or kernel is None:
            return starts, widths
        rows = head_rows.select_subset(widths > 1)
        if not rows.selected_count:
            return starts, widths

        low, high = map(rows.gather_selected, bounds) if bounds else self.field_bounds
        bin_tokens = rows.gather_selected(first_tokens)
        range_starts = rows.gather_selected(starts)
        range_widths = rows.gather_selected(widths)
        context_tokens = self.token_magnitudes.index_select(0, bin_tokens)
        if self.digit_bottleneck is not None:
            hidden = self.digit_bottleneck(rows.gather_selected(hidden))
        for pair_index in range(self.vocabulary.digit_pair_count):
            units = (range_widths // _DIGIT_PAIR_BASE).clamp(min=1)
            value_counts = range_widths // units
            if self.digit_bottleneck is None:
                pair_logits = hidden.new_zeros(())
            else:
                hidden = hidden + gather_rows(self.digit_tables[pair_index], context_tokens)
                pair_logits = 2 * self.digit_heads[pair_index](F.silu(hidden))
            if pair_index == 0:
                pair_logits = self._add_digit_kernel(pair_logits, kernel, rows, bin_tokens, value_counts)

            min_values = ((low - range_starts) // units)[:, None].float()
            max_values = torch.minimum((high - range_starts) // units, value_counts - 1)[:, None].float()
            is_out_of_bounds = (self.digit_pair_values < min_values) | (self.digit_pair_values > max_values)
            pair_logits = pair_logits.masked_fill(is_out_of_bounds, MASKED_LOGIT)
            context_tokens = select_token(pair_logits, DigitPair(pair_index, rows, range_starts, units))
            range_starts = range_starts + context_tokens * units
            range_widths = units
        return rows.replace_selected(range_starts, starts), rows.replace_selected(range_widths, widths)

    def _add_digit_kernel(
        self,
        logits: Tensor,
        kernel: StudentTKernel,
        rows: RowSelection,
        bin_tokens: Tensor,
        value_counts: Tensor,
    ) -> Tensor:
        """Add `kernel` to the first digit pair's logits, interpolating normal scores across each bin."""
        low_scores, high_scores = self.token_edge_scores.index_select(0, bin_tokens).chunk(2, -1)
        inverse_scale = rows.gather_selected(kernel.digit_inverse_scale)
        intercept = (low_scores - rows.gather_selected(kernel.location)) * inverse_scale
        slope = (high_scores - low_scores) / value_counts[:, None] * inverse_scale
        tail_exponent = rows.gather_selected(kernel.tail_exponent)
        return add_student_t_logits(logits, intercept, slope, self.digit_pair_values + 0.5, tail_exponent)
