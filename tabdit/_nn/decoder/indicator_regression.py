"""A regression of an indicator field, such as a cell's presence, on its history and on related indicators.

In a wide table, the row's state is the sum of so many embeddings that a single indicator is hard to read from
it. Without these direct inputs, columns switch between missing and present too often.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tabdit._nn.decoder.history import LAG_WEIGHT_COUNT, HistoryFeatures
from tabdit._nn.decoder.row_selection import RowSelection
from tabdit._nn.decoder.token_head import make_small_init_linear
from tabdit._program.model_spec import Field


def _to_signs(values: Tensor) -> Tensor:
    """Return 1 for the code 1, which is a finite cell or a rule that holds, -1 for 0, and otherwise 0.

    `values` are the codes as floats, or their hashes.
    """
    return torch.eq(values, 1, out=torch.empty_like(values)).sub_(
        torch.eq(values, 0, out=torch.empty_like(values))
    )


class IndicatorRegression(nn.Module):
    indicator_fields: Tensor  # the field itself, followed by earlier ones
    token_signs: Tensor  # (tokens,)

    def __init__(self, field: Field, width: int) -> None:
        super().__init__()
        token_signs = _to_signs(torch.tensor(field.vocabulary.exact_values, dtype=torch.float32))
        self.register_buffer("indicator_fields", torch.tensor(field.indicator_fields), persistent=False)
        self.register_buffer("token_signs", token_signs, persistent=False)
        related_count = len(field.indicator_fields) - 1
        feature_count = LAG_WEIGHT_COUNT + related_count * (1 + 2 * LAG_WEIGHT_COUNT)
        self.feature_projection = nn.Linear(feature_count, width, bias=False)
        self.weight_projection = make_small_init_linear(width, feature_count)

    def forward(self, hidden: Tensor, codes: Tensor, history: HistoryFeatures, rows: RowSelection) -> Tensor:
        """Return (rows, tokens) logits from (rows, width) preactivations and (fields, all rows) `codes`."""
        signs = _to_signs(history.row_history.value_hashes.index_select(0, self.indicator_fields))
        agreements = signs[:1] * signs[1:]
        averages = rows.gather_selected(history.average_earlier_rows(torch.cat([signs, agreements])))
        sign_averages, agreement_averages = averages.tensor_split([len(self.indicator_fields)], -1)
        current_signs = _to_signs(
            rows.gather_selected(codes.index_select(0, self.indicator_fields[1:]).T).float()
        )
        # A field that has agreed with a related one in this series follows it in the current row.
        votes = agreement_averages * current_signs[:, None]
        features = torch.cat([sign_averages.flatten(1), current_signs, votes.flatten(1)], -1)
        weights = self.weight_projection(F.silu(hidden + self.feature_projection(features)))
        return (weights * features).sum(-1, keepdim=True) * self.token_signs
