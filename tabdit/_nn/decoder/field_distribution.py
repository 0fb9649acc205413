"""The mixture that a head predicts for a field's code: score it, sample from it, or condition it."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from tabdit._nn.decoder.block_token_head import BlockTokenHead
from tabdit._nn.decoder.copy_attention import CopyDistribution
from tabdit._nn.decoder.history import compare_hashes, hash_codes
from tabdit._nn.decoder.predictor_mixture import PREDICTOR_UNIFORM_COUNT, PredictorDistribution
from tabdit._nn.decoder.row_selection import RowSelection
from tabdit._nn.decoder.student_t import StudentTKernel
from tabdit._nn.decoder.time_bias import CodeBias
from tabdit._nn.decoder.token_head import CodeBounds, DigitPair, TokenCallback, TokenHead
from tabdit._nn.random import sample_categorical, sample_uniform_codes
from tabdit._program.queries import LogitBias

MIN_PROBABILITY = 1e-30
_MAX_LOGIT_BIAS = 30


@dataclass
class FieldDistribution:
    """Attributes cover the selected `rows`. Arguments of the methods cover all rows of the batch."""

    token_head: TokenHead
    rows: RowSelection
    hidden: Tensor  # (rows, head width)
    bounds: CodeBounds | None  # None if only the vocabulary's bounds apply
    copy_distribution: CopyDistribution | None
    predictor_distribution: PredictorDistribution | None
    # (rows, tokens), of a new code's first token. A `BlockTokenHead` computes them only if they are needed.
    logits: Tensor | None = None
    kernel: StudentTKernel | None = None
    time_bias: CodeBias | None = None  # `logits` include it, and the digit pairs need it too

    def get_logits(self) -> Tensor:
        if self.logits is None:
            assert isinstance(self.token_head, BlockTokenHead)
            self.logits = self.token_head.compute_all_logits(self.hidden)
        return self.logits

    def apply_logit_bias(self, bias: Tensor) -> Tensor:
        """Update the new and copied codes by Bayes' rule, with (rows, tokens) log-likelihoods.

        Return `bias`, relative to the mean likelihood of new codes if there are other components.
        """
        copy = self.copy_distribution
        if copy is not None or self.predictor_distribution is not None:
            new_log_probabilities = self._compute_bounded_logits().log_softmax(-1)
            # Normalize the mean likelihood of new codes to 1, so that only other components move the gate.
            bias = bias - (new_log_probabilities + bias).logsumexp(-1, keepdim=True)
        if copy is not None:
            likelihoods = F.pad(bias.clamp(max=_MAX_LOGIT_BIAS).exp(), (0, 1))  # 0 for the inactive token
            joint = copy.probabilities * likelihoods.gather(1, copy.tokens)
            evidence = joint.sum(-1) + MIN_PROBABILITY
            copy.log_odds = copy.log_odds + evidence.log()
            copy.probabilities = joint / evidence[:, None]
        self.logits = self.get_logits() + bias
        return bias

    def compute_log_likelihoods(self, codes: Tensor, first_tokens: Tensor) -> Tensor:
        """Return the (rows,) log probabilities of (all rows,) `codes` with their `first_tokens`."""
        target_codes = self.rows.gather_selected(codes)
        target_tokens = self.rows.gather_selected(first_tokens)
        token_losses = []

        def force_target_token(logits: Tensor, digit_pair: DigitPair | None) -> Tensor:
            if digit_pair is None:
                token_losses.append(F.cross_entropy(logits, target_tokens, reduction="none"))
                return target_tokens
            offsets = digit_pair.rows.gather_selected(target_codes) - digit_pair.start
            targets = offsets // digit_pair.unit
            losses = F.cross_entropy(logits, targets, reduction="none")
            token_losses.append(digit_pair.rows.scatter_selected(losses))
            return targets

        if isinstance(self.token_head, BlockTokenHead) and self.logits is None:
            log_terms = [self.token_head.compute_log_likelihoods(self.hidden, target_tokens)]
        else:
            # The code is uniform within the range that the tokens leave.
            _, range_widths = self._decode_tokens(force_target_token)
            log_terms = [-sum(token_losses) - range_widths.log()]
        if (copy := self.copy_distribution) is not None:
            holds_target = compare_hashes(copy.value_hashes, hash_codes(target_codes)[:, None])
            copy_probabilities = (copy.probabilities * holds_target).sum(-1)
            log_terms.append(copy.log_odds + (copy_probabilities + MIN_PROBABILITY).log())
        if (predicted := self.predictor_distribution) is not None:
            log_terms.append(predicted.log_odds + predicted.compute_log_masses(target_codes[:, None], 1))
        if len(log_terms) == 1:
            return log_terms[0]
        return torch.column_stack(log_terms).logsumexp(-1) - self._compute_log_normalizer()

    def compute_token_probabilities(self) -> Tensor:
        """Return the (rows, tokens) probabilities of the first token, over all components."""
        masses = self._compute_bounded_logits().softmax(-1)
        log_normalizer = self._compute_log_normalizer()[:, None]
        masses = F.pad(masses * (-log_normalizer).exp(), (0, 1))  # a column for the inactive token
        if (copy := self.copy_distribution) is not None:
            copy_masses = copy.probabilities * (copy.log_odds[:, None] - log_normalizer).exp()
            masses = masses.scatter_add(1, copy.tokens, copy_masses)
        masses = masses[:, :-1]
        if (predicted := self.predictor_distribution) is not None:
            starts = self.token_head.token_starts[:, None, None]
            widths = self.token_head.token_widths[:, None, None]
            log_masses = predicted.compute_log_masses(starts, widths) + predicted.log_odds - log_normalizer
            masses = masses + self.token_head.subtract_exact_values(log_masses.exp().sum(-1).T)
        return masses

    def sample_codes(
        self, random_bits: Tensor, uniforms: Tensor, logit_bias: LogitBias | None = None
    ) -> Tensor:
        """Return (rows,) codes from (all rows,) `random_bits` and (all rows, count, 1) `uniforms`."""
        token_uniform, gate_uniform, source_uniform, *digit_uniforms = self.rows.gather_selected(
            uniforms
        ).unbind(1)
        bias = None
        if logit_bias is not None:
            vocabulary = self.token_head.vocabulary
            token_starts = vocabulary.token_starts[None]
            indices = self.rows.get_indices(random_bits.device).cpu().numpy()
            raw_bias = logit_bias(indices, token_starts, token_starts + vocabulary.token_widths)
            bias = self.apply_logit_bias(torch.as_tensor(raw_bias, device=random_bits.device))

        codes = self._sample_new_codes(random_bits, token_uniform, digit_uniforms)
        if (copy := self.copy_distribution) is not None:
            source_rows = sample_categorical(copy.probabilities, source_uniform)
            copied_codes = copy.series_codes[self.rows.get_indices(random_bits.device), source_rows]
            codes = torch.where(gate_uniform[:, 0] < copy.log_odds.sigmoid(), copied_codes, codes)
        if (predicted := self.predictor_distribution) is not None:
            component_uniform, residual_uniform = digit_uniforms[-PREDICTOR_UNIFORM_COUNT:]
            candidates = predicted.sample_candidates(residual_uniform)
            if bias is not None:
                # One candidate per component estimates its likelihood, as in importance resampling.
                candidate_bias = bias.gather(1, self.token_head.find_tokens(candidates))
                predicted.log_odds = predicted.log_odds + candidate_bias.clamp(max=_MAX_LOGIT_BIAS)
            log_odds = torch.zeros_like(gate_uniform[:, 0]) if copy is None else F.softplus(copy.log_odds)
            codes = predicted.select_codes(candidates, codes, log_odds, component_uniform)
        return codes

    def _sample_new_codes(
        self, random_bits: Tensor, token_uniform: Tensor, digit_uniforms: list[Tensor]
    ) -> Tensor:
        def sample_token(logits: Tensor, digit_pair: DigitPair | None) -> Tensor:
            if digit_pair is None:
                uniform = token_uniform
            else:
                uniform = digit_pair.rows.gather_selected(digit_uniforms[digit_pair.pair_index])
            return sample_categorical(logits.softmax(-1), uniform)

        token_head = self.token_head
        if isinstance(token_head, BlockTokenHead):
            logits = None if self.logits is None else self._compute_bounded_logits()
            tokens = token_head.sample_tokens(self.hidden, logits, (token_uniform, digit_uniforms[0]))
            starts = token_head.token_starts[tokens]
            widths = token_head.token_widths[tokens]
        else:
            starts, widths = self._decode_tokens(sample_token)
        if not token_head.vocabulary.bin_starts:
            # The bounds have masked the other tokens, unless they exclude all.
            return starts if self.bounds is None else starts.clamp(*self.bounds)
        low, high = self.bounds or token_head.field_bounds
        return sample_uniform_codes(
            starts, starts + widths, low, high, self.rows.gather_selected(random_bits)
        )

    def _compute_bounded_logits(self) -> Tensor:
        return self.token_head.apply_bounds(self.get_logits(), self.bounds)

    def _compute_log_normalizer(self) -> Tensor:
        """Return the (rows,) log of the summed odds of all components, where those of a new code are 1."""
        log_odds = [self.hidden.new_zeros(len(self.hidden))]
        for component in (self.copy_distribution, self.predictor_distribution):
            if component is not None:
                log_odds.append(component.log_odds)
        return torch.column_stack(log_odds).logsumexp(-1)

    def _decode_tokens(self, select_token: TokenCallback) -> tuple[Tensor, Tensor]:
        if self.time_bias is not None:
            select_token = self.time_bias.wrap_token_callback(select_token)
        return self.token_head.decode_tokens(
            self.get_logits(), self.hidden, self.kernel, self.bounds, self.rows, select_token
        )
